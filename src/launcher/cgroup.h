/* Control groups, v1 or v2. A cgroup limits a process, and is also how we find it again: no pid is ever
 * stored. cgroup_layout.h says where they are. All calls block. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

typedef struct {
    char name[96];
} Cgroup;

typedef struct {
    uint64_t memory, tasks;
    uint64_t cpu_percent;
} CgroupLimits;

Cgroup cgroup_named(uid_t range, const char *id, const char *process);

/* Returns 1 or 2, or fails if cgroups cannot be used here. It changes nothing. */
int cgroup_version(Error *err);

int cgroup_create(const Cgroup *cgroup, const CgroupLimits *limits, Error *err);

/* Moves the calling process into it. The process must have only one thread. */
int cgroup_join(const Cgroup *cgroup, Error *err);

/* Returns a pidfd of a process in it, or -ESRCH. */
int cgroup_open_process(const Cgroup *cgroup);

/* The same, and sends that process SIGKILL. */
int cgroup_kill_process(const Cgroup *cgroup);

/* Kills its processes and removes it. Succeeds if it does not exist. */
int cgroup_destroy(const Cgroup *cgroup, Error *err);

/* Whether any cgroup belongs to the home with that range of uids. */
bool cgroup_any_in_range(uid_t range);
