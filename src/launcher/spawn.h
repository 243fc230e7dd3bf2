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

/* Runs this program again as `airlock role NAME UID ARGUMENT...`, so that each role has an address space
 * of its own, and waits until it works. Returns its pid. */
pid_t spawn_host_process(const SpawnOptions *start, Error *err);
