/* Moves free space between the work filesystem and the host's filesystem, which holds its image.
 *
 * A write that fails under XFS shuts it down, so every block that XFS may use is allocated in the image
 * first. XFS cannot shrink. Instead, a file inside it, the filler, owns the blocks that are not needed. It is
 * never read or written, and its blocks are the only holes in the image. Each step keeps that true, so a
 * crash at any point can only leave a few of the filler's blocks allocated.
 *
 * Sizes are in bytes, and multiples of 1 MiB. All calls block, and fail with a negative errno. */
#pragma once

#include "base/macro.h"

enum {
    WORK_BLOCK_SIZE = 4096
};

typedef struct {
    int image, filler, loop;
} WorkSpace;

typedef struct {
    uint64_t used, free; /* inside, apart from the filler */
    uint64_t filler;
    uint64_t host_free;
} WorkUsage;

/* Whether `fd` is on an XFS that has reflinks, and blocks of WORK_BLOCK_SIZE. */
bool xfs_has_reflinks(int fd);

int work_space_measure(const WorkSpace *space, WorkUsage *ret);

/* From the host to the filesystem. `bytes` is at most the filler's size. */
int work_space_take(const WorkSpace *space, uint64_t bytes);

/* The same, by making the filesystem larger. */
int work_space_grow(const WorkSpace *space, uint64_t bytes);

/* From the filesystem back to the host. */
int work_space_release(const WorkSpace *space, uint64_t bytes);

/* Releases all but a little of the free space, for a filesystem that is not in use. */
int work_space_trim(const WorkSpace *space);

/* Makes the image's holes match the filler again, after a crash or a copy. */
int work_space_repair(const WorkSpace *space);
