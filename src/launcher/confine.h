/* Giving up privileges, in stages. Each role's first act is to call one of these. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Takes `uid` as uid and gid for good. The process can then neither be traced nor dump core. */
int confine_as(uid_t uid, Error *err);

/* For the server, the vault and the dialer, which also end when the launcher does. */
int confine_service(uid_t uid, bool keep_network, Error *err);

/* Leaves a process with the descriptors it has and those it is sent, and no way to get others. */
int confine_gateway(uid_t uid, Error *err);

/* The same. Having no cgroup to bound and to end it, it also gets a limit on its memory and on its life. */
int confine_puller(uid_t uid, Error *err);
