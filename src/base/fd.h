/* File descriptors: closing them at the end of a scope, handing them on, and arranging them for exec. */
#pragma once

#include "base/macro.h"

/* Closes `*fd` if it is open and leaves -1 there. Preserves errno. */
void fd_close(int *fd);
#define _close_ _cleanup_(fd_close) __attribute__((unused)) /* some are only held, as locks are */

/* Moves a descriptor out of a variable that would close it. */
static inline int fd_take(int *fd) {
    int taken = *fd;
    *fd = -1;
    return taken;
}

/* Closes both ends of a pipe or a socket pair. */
void fd_close_pair(int (*pair)[2]);
#define _close_pair_ _cleanup_(fd_close_pair)

int fd_set_nonblocking(int fd);

/* A name for what `fd` refers to, for calls that take only paths. */
typedef struct {
    char text[48];
} FdPath;

FdPath fd_path(int fd);

/* The same for a folder, as a child process of the same user can name it. */
FdPath fd_folder_for_child(int fd);

/* Between fork and exec: makes fds[i] descriptor i, and closes all others on exec. -1 is /dev/null. */
int fd_arrange(const int *fds, size_t count);
