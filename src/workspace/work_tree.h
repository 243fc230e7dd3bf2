/* Reads and writes files in the user's checkout, at paths that a guest chose.
 *
 * `top` is a descriptor for the checkout. No link is followed, so a path behind one fails with -ELOOP.
 * Nothing that exists is written through: a replacement is made beside it, and renamed over it. These calls
 * block. */
#pragma once

#include <sys/stat.h>

#include "copy/diff.h"

/* Zero is a valid initial state. */
typedef struct {
    FileVersion version; /* without an id. For a folder, a device or the like, its mode is the file's type. */
    struct stat status;
    Buf bytes;
} LocalFile;

/* A path that is behind a link or a file counts as absent. A file of over `limit` bytes is not read, and gets
 * a mode that no version has. */
int work_tree_read(int top, const char *path, size_t limit, LocalFile *ret);
void local_file_free(LocalFile *file);
#define _local_file_ _cleanup_(local_file_free)

/* Makes the folders above it. A file keeps the owner and permissions of `old`, if that is one, but for
 * whether it is executable. When we are root, anything new belongs to the owner of its folder. */
int work_tree_write(int top, const char *path, const FileVersion *version, const LocalFile *old);

/* Also removes the folders that this leaves empty. */
int work_tree_remove(int top, const char *path);
