/* Drops root's privileges for good. Every host process other than the launcher calls one of these before
 * it does anything else. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Switches to `uid`, as both uid and gid. The process can then neither be traced nor dump core. */
int confine_as(uid_t uid, Error *err);

/* For the server, the vault and the dialer. They are also killed when the launcher exits. */
int confine_service(uid_t uid, bool keep_network, Error *err);

/* Leaves the process with the descriptors that it has or is sent, and no way to open others. */
int confine_gateway(uid_t uid, Error *err);

/* Like confine_gateway(). A puller has no cgroup, so this also limits its memory and its lifetime. */
int confine_puller(uid_t uid, Error *err);

/* Both are like confine_service(), and the process can run no program. With a bucket it can write to no file,
 * and with a folder it has no network. */
int confine_bucket_mover(uid_t uid, Error *err);
int confine_folder_mover(uid_t uid, Error *err);
