/* Starts a host process: the server, the vault, the dialer, a gateway or a puller. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "launcher/cgroup.h"

typedef struct {
    const char *name;
    uid_t uid;
    const char *const *arguments;
    int log;
    int fds[6]; /* from STARTUP_FD_LISTENER on */
    size_t n_fds;
    const Cgroup *cgroup; /* may be NULL */
} SpawnOptions;

/* Runs this program again as `airlock role NAME UID ARGUMENT...`, and waits until it reports that it is
 * ready. Returns its pid. The exec ensures that it inherits none of our memory. */
pid_t spawn_host_process(const SpawnOptions *start, Error *err);
