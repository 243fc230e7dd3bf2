/* The pages that a VMM has written in its private mapping of VM_MEMORY, as its host's kernel knows them. */
#pragma once

#include "vmm/vmm.h"

/* Writes each to its place in `out`. The guest must be paused. */
int private_pages_copy(const VmProcFiles *view, uint64_t size, int out, Error *err);
