/* The free disk space that the store may use.
 *
 * HOME_WORK may be a filesystem inside a file of the home. The free space is then split between the two
 * filesystems, and the resizer moves it to whichever needs it; see launcher/work_fs.h. Any thread may call
 * these, except where one yields. */
#pragma once

#include "base/error.h"

/* Disk space that is kept free for running sandboxes. Saves, copies and builds fail rather than use it. */
#define DISK_RESERVE (128 * MIB)

typedef struct {
    uint64_t total;      /* all that the home can still get */
    uint64_t work, rest; /* what can be written at once in HOME_WORK, and outside it */
} FreeSpace;

int space_measure(FreeSpace *ret);

/* The bytes that are free for the home. */
int store_free_space(uint64_t *ret);

/* Fails with -ENOSPC if writing that many more bytes to `file` would leave the home less than DISK_RESERVE.
 * On a worker thread, it waits up to 30 seconds for the space to reach the file's filesystem. On the event
 * loop it never waits, so use space_reserve() there before a large write. */
int disk_reserve_check(int file, uint64_t bytes);

/* Makes room in HOME_WORK for a burst of writes, or fails as disk_reserve_check() does. Returns a descriptor.
 * Close it after the writes, to release what they did not use. Yields. */
int space_reserve(uint64_t bytes, Error *err);
