/* The guest's users, read straight from its files: a static program has no NSS. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

typedef struct {
    uid_t uid;
    gid_t gid;
    char name[64], home[256], shell[256];
} Account;

/* By name or by number. A number need not be listed. */
int account_find(const char *user, Account *ret, Error *err);

/* Becomes that user, for good, at home. */
int account_assume(const Account *account, Error *err);
