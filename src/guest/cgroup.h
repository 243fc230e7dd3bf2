/* The cgroups that commands run in. They keep a runaway command from taking guest init down with it, and say
 * afterwards what it ran out of. Root in the guest can undo all of it; the real limits are the VM's. */
#pragma once

#include "base/error.h"

int commands_cgroup_init(Error *err);

/* Returns a descriptor for a new cgroup, whose path the caller frees. */
int command_cgroup_create(char **path, Error *err);

/* Returns FLAG_OUT_OF_MEMORY and FLAG_OUT_OF_PROCESSES, for the limits that it has hit. */
uint64_t command_cgroup_limits_reached(const char *path);
