#include "guest/loop.h"

#include <sys/epoll.h>
#include <unistd.h>

#include "base/fd.h"

static int epoll = -1;
static usec_t next_wake;

int loop_init(void) {
    epoll = epoll_create1(EPOLL_CLOEXEC);
    return epoll < 0 ? negative_errno() : 0;
}

void watch_start(Watch *watch, int fd) {
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET, .data.ptr = watch};
    fd_set_nonblocking(fd);
    /* What epoll refuses is a file, which is always ready. */
    bool always_ready = epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) < 0;
    *watch = (Watch){.fd = fd, .readable = always_ready, .writable = true};
    loop_progress();
}

void watch_close(Watch *watch) {
    /* A child between fork and exec shares the descriptor, and would keep it in the set. */
    if (watch->fd >= 0)
        epoll_ctl(epoll, EPOLL_CTL_DEL, watch->fd, NULL);
    fd_close(&watch->fd);
    *watch = WATCH_CLOSED;
}

static int settle(ssize_t result, bool *ready) {
    int r = result < 0 ? negative_errno() : (int)result;
    if (result > 0)
        loop_progress();
    else
        *ready = false;
    return r;
}

int watch_read(Watch *watch, Buf *out, size_t limit) {
    if (!watch->readable)
        return -EAGAIN;
    int n = settle(read(watch->fd, buf_reserve(out, limit), limit), &watch->readable);
    buf_commit(out, (size_t)MAX(n, 0));
    return n;
}

int watch_write(Watch *watch, Str bytes) {
    return watch->writable ? settle(write(watch->fd, bytes.ptr, bytes.len), &watch->writable) : -EAGAIN;
}

void loop_wake_at(usec_t deadline) {
    next_wake = MIN(next_wake, deadline);
}

void loop_progress(void) {
    next_wake = 0;
}

void loop_wait(void) {
    struct epoll_event events[64];
    int n = epoll_wait(epoll, events, COUNT(events), next_wake ? milliseconds_until(next_wake) : 0);
    next_wake = NEVER;
    for (int i = 0; i < n; i++) {
        Watch *watch = events[i].data.ptr;
        watch->readable |= (events[i].events & (EPOLLIN | EPOLLHUP | EPOLLERR)) != 0;
        watch->writable |= (events[i].events & (EPOLLOUT | EPOLLHUP | EPOLLERR)) != 0;
    }
}
