/* Finds where two versions of a large file differ, and changes one into the other.
 *
 * On XFS a clone shares its original's blocks until one of them is written to. So two clones can differ only
 * where their blocks are at different addresses, which the kernel tells us without reading any data. On other
 * filesystems the data is compared, which takes longer and gives the same answer.
 *
 * Ranges are whole pages. These calls block, so run them on a worker thread. */
#pragma once

#include "store/ranges.h"

/* A stretch of a file that is contiguous on the disk. */
typedef struct {
    uint64_t start, end, address;
    bool is_shared;
} Extent;

typedef ARRAY_OF(Extent) Extents;

/* Returns 1 if the file is on XFS, and 0 if not. */
int file_can_diff_quickly(int file);

/* Lists the extents that hold data. Fails with -EOPNOTSUPP unless the file is on XFS. Dirty pages have
 * no address of their own unless `flush` writes them out first. */
int file_extents(int file, bool flush, Extents *ret);

/* The ranges that are not holes. */
int file_data_ranges(int file, Ranges *ret);

/* Gives all the ranges that differ, and perhaps some that were rewritten with the same bytes. */
int file_differences(int before, int after, Ranges *ret);

/* Makes `to` a clone of `from`. Returns 0 if the filesystem cannot do that, and 1 if it did. */
int file_try_clone(int from, int to);

/* Clones just these ranges, holes included. */
int file_clone_ranges(int from, int to, const Ranges *ranges);

/* Turns the ranges into holes, or into zeroes where the filesystem cannot. */
int file_punch(int file, const Ranges *ranges);

/* Writes to `to` those pages of `changes` that are not holes, and differ from the same pages of `before`. */
int file_merge(int changes, int before, int to);

/* Makes `to` equal to `from`, which has the same size, by writing only the pages that differ. */
int file_update(int from, int to);
