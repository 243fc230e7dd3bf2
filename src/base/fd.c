#include "base/fd.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

enum {
    MAX_ARRANGED = 16
};

void fd_close(int *fd) {
    int saved = errno;
    if (*fd >= 0)
        close(fd_take(fd));
    errno = saved;
}

void fd_close_pair(int (*pair)[2]) {
    fd_close(&(*pair)[0]);
    fd_close(&(*pair)[1]);
}

int fd_set_nonblocking(int fd) {
    int flags = fcntl(fd, F_GETFL);
    return flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK) < 0 ? negative_errno() : 0;
}

FdPath fd_path(int fd) {
    FdPath path;
    snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
    return path;
}

FdPath fd_folder_for_child(int fd) {
    FdPath path;
    snprintf(path.text, sizeof(path.text), "/proc/%d/fd/%d/.", getpid(), fd);
    return path;
}

int fd_arrange(const int *fds, size_t count) {
    int lifted[MAX_ARRANGED];
    if (count > MAX_ARRANGED)
        return -E2BIG;

    /* Copy them all out of the way first, as one may have the number that another needs. */
    for (size_t i = 0; i < count; i++) {
        int source = fds[i] >= 0 ? fds[i] : open("/dev/null", O_RDWR | O_CLOEXEC);
        if (source < 0 || (lifted[i] = fcntl(source, F_DUPFD_CLOEXEC, MAX_ARRANGED)) < 0)
            return negative_errno();
    }
    for (size_t i = 0; i < count; i++)
        if (dup2(lifted[i], (int)i) < 0)
            return negative_errno();
    return close_range((unsigned)count, ~0U, CLOSE_RANGE_CLOEXEC) < 0 ? negative_errno() : 0;
}
