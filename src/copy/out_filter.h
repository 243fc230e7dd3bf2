/* Keeps a guest's files out of the places where a tool on the host would run them unasked. A file that the
 * user has named is written as it is.
 *
 * The guest chooses the entries and their order, and may be copied from many times. So each entry is judged
 * against what is on the disk at that moment, and three rules hold after every one:
 *
 *   - A git directory takes only data: objects, refs, logs and an index that names no path outside the work
 *     tree. It takes no symbolic link.
 *   - A git directory stays one: its HEAD is replaced only by a valid HEAD.
 *   - A folder becomes one only while it holds nothing that git would obey.
 *
 * autorun.h has the paths outside git directories. */
#pragma once

#include "archive/tar.h"
#include "copy/autorun.h"
#include "copy/left_out.h"
#include "copy/private_files.h"

/* Zero is a valid initial state. */
typedef struct {
    Autorun autorun;
    char *plain_folder; /* see git_part_of_next() */
    Strv indexes;       /* the guest's version of each waits beside it, and is checked when the copy ends */
    LeftOut left_out;
    PrivateFiles private_files;
} CopyOutFilter;

/* For a TreeFilter. Yields. */
int copy_out_judge(void *context, TarEntry *entry, Error *err);

/* Puts the indexes in place, and tells the user what was left out. Call it however the copy ended. Yields. */
void copy_out_filter_finish(CopyOutFilter *filter);
void copy_out_filter_free(CopyOutFilter *filter);
