/* The free disk space that the store may use. Nothing here yields, and any thread may call. */
#pragma once

#include "base/macro.h"

/* Disk space that is kept free for running sandboxes. Saves, copies and builds fail rather than use it. */
#define DISK_RESERVE (128 * MIB)

/* The bytes that are free for the home. */
int store_free_space(uint64_t *ret);

/* Fails with -ENOSPC if writing that many more bytes would leave less than DISK_RESERVE on the filesystem
 * of `file`. */
int disk_reserve_check(int file, uint64_t bytes);
