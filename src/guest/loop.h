/* Guest init's event loop. Descriptors are polled edge-triggered: the loop only sets a LoopFd's flags, and
 * each module's step function then does what has become possible. The steps repeat until none makes progress.
 */
#pragma once

#include "base/buf.h"
#include "base/clock.h"

typedef struct {
    int fd;
    bool readable, writable;
} LoopFd;

#define LOOP_FD_CLOSED ((LoopFd){.fd = -1})

int loop_init(void);

/* Makes `fd` non-blocking and takes it over. The LoopFd must not move. */
void loop_fd_start(LoopFd *polled, int fd);
void loop_fd_close(LoopFd *polled);

/* As read() and write(), with negative errno. After -EAGAIN they make no call until the next edge. */
int loop_fd_read(LoopFd *polled, Buf *out, size_t limit);
int loop_fd_write(LoopFd *polled, Str bytes);

/* The next wait will end by `deadline`. */
void loop_wake_at(usec_t deadline);

/* Says that a step has made progress, so the next wait returns at once. */
void loop_progress(void);

void loop_wait(void);
