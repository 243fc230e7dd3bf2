/* Files and folders. Every call here blocks, so a host process passes the slow ones to fiber_offload().
 * Failures are negative errnos. `dir` is as for openat(). */
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include "base/buf.h"
#include "base/strv.h"

/* These return a descriptor that closes on exec. */
int open_at(int dir, const char *path, int flags, mode_t mode);
int open_folder(int dir, const char *path);

/* Follows no link, and never leaves `dir`. */
int open_beneath(int dir, const char *path, int flags);

/* Follows links as if `root` were the root. */
int open_in_root(int root, const char *path, int flags);

/* Follows no link, and enters no other mount. */
int open_on_same_mount(int dir, const char *path, int flags);

/* The folder in /proc of the process behind a pidfd. */
int open_process_folder(int process);

bool path_exists(const char *path);

/* `path` without ".", ".." or empty parts, or a slash at either end. Works on the text alone. The caller
 * frees the result. */
char *path_clean(Str path);

int write_all(int fd, Str bytes);
int write_all_at(int fd, Str bytes, uint64_t offset);

/* -ENODATA if the file ends first. */
int read_all_at(int fd, void *bytes, size_t count, uint64_t offset);

/* Appends the rest of the file to `out`, or fails with -EFBIG if that is more than `limit`. */
int read_all(int fd, size_t limit, Buf *out);
int read_file(int dir, const char *path, size_t limit, Buf *out);

int write_file(int dir, const char *path, Str bytes, mode_t mode);

/* Writes to an existing file in /proc or /sys. */
int write_setting(int dir, const char *path, const char *value);

/* After a crash `path` holds either the old bytes or the new ones. */
int write_file_atomically(const char *path, Str bytes, mode_t mode);

/* Flushes `from`, renames it, and flushes the folder that holds `to`. */
int rename_durably(const char *from, const char *to);
int sync_path(const char *path);

/* Succeeds if the folder exists already. */
int make_folder(int dir, const char *path, mode_t mode);

/* As `mkdir -p`. */
int make_folders(const char *path, mode_t mode);

/* Sorted, without "." and "..". */
int list_folder(int dir, const char *path, Strv *ret);

/* Follows no link and enters no other mount. Succeeds if `path` is absent. */
int remove_tree(int dir, const char *path);

/* Both share blocks where the filesystem can, and otherwise keep holes as holes. */
int copy_sparse(int from, int to);
int copy_file(const char *from, const char *to, mode_t mode);

int free_space(const char *path, uint64_t *ret);

/* False if `one` is zeroed, or its file has been deleted. */
bool is_same_inode(const struct stat *one, const struct stat *other);
