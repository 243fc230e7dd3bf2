/* Each home has its own range of uids, each with a gid of the same number. None of them appears in
 * /etc/passwd. The constants are offsets in that range. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

enum {
    UID_SERVER,
    UID_VAULT,
    UID_DIALER,
    UID_TOKEN_REQUEST,
    UID_PULLER,
    UID_MOVER,
    UID_UPLINK,
    UID_FIRST_JAIL = 16, /* then two for each jail: its VMM's and its gateway's */

    MAX_JAILS = 4096,
    UID_RANGE_SIZE = 16384,
};

/* Gives the first uid of the range of `home`, and claims a range if it has none yet. */
int uids_claim(const char *home, uid_t *ret, Error *err);
