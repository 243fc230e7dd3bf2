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

/* Becomes that user, for good, in that folder. */
int account_assume(const Account *account, Error *err);
