/* Finds the guest memory that QEMU has changed. QEMU maps VM_MEMORY privately, so every page that it writes
 * becomes an anonymous copy, which /proc/PID/pagemap shows.
 *
 * Where the kernel allows it, each page that has been copied out is then write-protected through a
 * userfaultfd. The next write lifts that, and pagemap shows this too. So a capture copies only what has
 * changed since the last one. Elsewhere it copies all that has changed since the restore. */
#pragma once

#include "vmm/driver.h"

/* The shared object that opens that userfaultfd, and the descriptor that it replaces with it. */
extern const char qemu_preload[], qemu_preload_end[];
enum {
    VM_FD_WRITE_TRACKER = VM_FD_TAP + 1
};

/* Writes each changed page to its offset in `out`. It may never write them again, even after a failure. The
 * guest must be paused. Yields. */
int private_pages_copy(const VmProcFiles *view, uint64_t size, int out, Error *err);
