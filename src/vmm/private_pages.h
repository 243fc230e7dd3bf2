/* Finds the guest memory that QEMU has changed since a restore. QEMU maps VM_MEMORY privately, so every
 * page that it writes becomes an anonymous copy, which /proc/PID/pagemap shows. */
#pragma once

#include "vmm/driver.h"

/* Writes each changed page to its offset in `out`. The guest must be paused. Yields. */
int private_pages_copy(const VmProcFiles *view, uint64_t size, int out, Error *err);
