/* Each home has a range of uids of its own, with a gid to match each. None is listed in /etc/passwd. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

enum {
    UID_SERVER,
    UID_VAULT,
    UID_DIALER,
    UID_TOKEN_REQUEST,
    UID_PULLER,
    UID_FIRST_JAIL = 16, /* then two for each jail: its VMM's and its gateway's */

    MAX_JAILS = 4096,
    UID_RANGE_SIZE = 16384,
};

/* The first uid of the range of `home`, which is claimed if the home has none yet. */
int uids_claim(const char *home, uid_t *ret, Error *err);
