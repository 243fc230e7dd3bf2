/* Control groups, v1 or v2. Besides limiting a process, its cgroup is the record that it exists: no pid
 * is ever saved. Each is a child of the root, so it outlives the service that made it. */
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

Cgroup cgroup_named(uid_t range, const char *id, const char *role);

/* 1 or 2. */
int cgroup_version(Error *err);

int cgroup_create(const Cgroup *cgroup, const CgroupLimits *limits, Error *err);

/* Moves the caller, which must have one thread. */
int cgroup_join(const Cgroup *cgroup, Error *err);

/* A pidfd for a process in it, or -ESRCH. */
int cgroup_open_process(const Cgroup *cgroup);

/* Kills what is in it. Succeeds if it does not exist. */
int cgroup_destroy(const Cgroup *cgroup, Error *err);

bool cgroup_any_in_range(uid_t range);
