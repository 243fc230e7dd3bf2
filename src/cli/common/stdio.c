#include "cli/common/stdio.h"

#include <limits.h>
#include <unistd.h>

#include "async/fiber.h"

/* Files are always ready, and the event loop would refuse them. */
static int await(int fd, short events) {
    TRY(fiber_maybe_yield());
    return poll(&(struct pollfd){.fd = fd, .events = events}, 1, 0) == 1 ? 0 : fd_wait(fd, events, NEVER);
}

int stdio_read(int fd, size_t limit, Buf *out) {
    for (;;) {
        TRY(await(fd, POLLIN));
        ssize_t n = read(fd, buf_reserve(out, limit), limit);
        if (n < 0 && (errno == EAGAIN || errno == EINTR))
            continue;
        if (n < 0)
            return negative_errno();
        buf_commit(out, (size_t)n);
        return (int)n;
    }
}

int stdio_write(int fd, Str bytes) {
    while (bytes.len) {
        TRY(await(fd, POLLOUT));
        ssize_t n = write(fd, bytes.ptr, MIN(bytes.len, PIPE_BUF)); /* more might block */
        if (n < 0 && errno != EAGAIN && errno != EINTR)
            return negative_errno();
        bytes = str_skip(bytes, (size_t)MAX(n, 0));
    }
    return 0;
}
