/* The guest's users and groups, and the folder that their commands start in. They are read straight from
 * /etc/passwd and /etc/group, as a static program has no NSS. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/str.h"

typedef struct {
    uid_t uid;
    gid_t gid;
    char name[64], home[256], shell[256];
} Account;

/* USER or USER:GROUP, each by name or by number. A number need not be listed; as in Docker, such a
 * user has root's group. */
int account_find(const char *user, Account *ret, Error *err);

/* Sets the folder in which commands and relative paths start. If it is empty, each user's home is used. */
void account_set_folder(Str path);

/* Makes `path` absolute as FLAG_FROM_HOME says. An empty path is the starting folder. The caller frees it. */
char *account_resolve(const Account *account, Str path);

/* Drops root for good, becomes that user, and enters the starting folder. Only for a child process. */
int account_assume(const Account *account, Error *err);

/* An id with no name gives its number. The result is valid until the next call. */
const char *user_name(uid_t uid);
const char *group_name(gid_t gid);
