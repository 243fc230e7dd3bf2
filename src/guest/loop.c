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

void loop_fd_start(LoopFd *polled, int fd) {
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET, .data.ptr = polled};
    fd_set_nonblocking(fd);
    /* What epoll refuses is a file, which is always ready. */
    bool always_ready = epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) < 0;
    *polled = (LoopFd){.fd = fd, .readable = always_ready, .writable = true};
    loop_progress();
}

void loop_fd_close(LoopFd *polled) {
    /* A child between fork and exec shares the descriptor, and would keep it in the set. */
    if (polled->fd >= 0)
        epoll_ctl(epoll, EPOLL_CTL_DEL, polled->fd, NULL);
    fd_close(&polled->fd);
    *polled = LOOP_FD_CLOSED;
}

static int note_result(ssize_t result, bool *ready) {
    int r = result < 0 ? negative_errno() : (int)result;
    if (result > 0)
        loop_progress();
    else
        *ready = false;
    return r;
}

int loop_fd_read(LoopFd *polled, Buf *out, size_t limit) {
    if (!polled->readable)
        return -EAGAIN;
    int n = note_result(read(polled->fd, buf_reserve(out, limit), limit), &polled->readable);
    buf_commit(out, (size_t)MAX(n, 0));
    return n;
}

int loop_fd_write(LoopFd *polled, Str bytes) {
    return polled->writable ? note_result(write(polled->fd, bytes.ptr, bytes.len), &polled->writable)
                            : -EAGAIN;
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
        LoopFd *polled = events[i].data.ptr;
        polled->readable |= (events[i].events & (EPOLLIN | EPOLLHUP | EPOLLERR)) != 0;
        polled->writable |= (events[i].events & (EPOLLOUT | EPOLLHUP | EPOLLERR)) != 0;
    }
}
