/* Where Airlock's control groups go, and how much room there is for them.
 *
 * They normally go under the root, so that sandboxes keep running when the launcher's service stops. In a pod
 * they go under the container's own cgroup, so that the pod's limits cover them. All calls block, and expect
 * the home to be the working folder. */
#pragma once

#include <limits.h>

#include "base/error.h"

#define CGROUP_MOUNT "/sys/fs/cgroup"

/* In v2, a cgroup that has children can have no processes. So those of a container are moved into this
 * child. */
#define CGROUP_CONTAINER_LEAF "/init"

typedef enum {
    CONTROLLER_PIDS,
    CONTROLLER_MEMORY,
    CONTROLLER_CPU,
    CONTROLLER_COUNT,
} Controller;

typedef struct {
    int version;
    const char *mounts[CONTROLLER_COUNT];         /* all the same in v2, as are the folders */
    char folders[CONTROLLER_COUNT][NAME_MAX * 2]; /* of the cgroup that ours are below */
} CgroupLayout;

CgroupLayout cgroup_layout(void);

/* Records the choice for all the home's processes. The launcher calls it before it makes any cgroup. */
int cgroup_choose_layout(bool inside_own, Error *err);

/* What the limits of that cgroup and its ancestors leave. Each is UINT64_MAX if nothing limits it. */
typedef struct {
    uint64_t memory, available_memory;
    uint64_t cpu_percent;
} CgroupRoom;

CgroupRoom cgroup_room(const CgroupLayout *layout);
