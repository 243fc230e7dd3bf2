/* The guest's users, read straight from its files: a static program has no NSS. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/str.h"

typedef struct {
    uid_t uid;
    gid_t gid;
    char name[64], home[256], shell[256];
} Account;

/* USER or USER:GROUP, each by name or by number. A number need not be listed. */
int account_find(const char *user, Account *ret, Error *err);

/* Where commands and paths start. With none, that is each user's home. */
void account_set_folder(Str path);

/* An absolute path, as FLAG_FROM_HOME has it. An empty one is that folder. The caller frees it. */
char *account_resolve(const Account *account, Str path);

/* Becomes that user, for good, in that folder. */
int account_assume(const Account *account, Error *err);

/* Or the number, if it has none. Valid until the next call. */
const char *user_name(uid_t uid);
const char *group_name(gid_t gid);
