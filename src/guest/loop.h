/* The agent's event loop. Descriptors are watched by edge: the loop only raises a Watch's flags, and each
 * module's step function does what has become possible. Steps are repeated until none gets anywhere. */
#pragma once

#include "base/buf.h"
#include "base/clock.h"

typedef struct {
    int fd;
    bool readable, writable;
} Watch;

#define WATCH_CLOSED ((Watch){.fd = -1})

int loop_init(void);

/* Makes `fd` non-blocking and takes it over. The Watch must not move. */
void watch_start(Watch *watch, int fd);
void watch_close(Watch *watch);

/* As read() and write(), with negative errno. After -EAGAIN they make no call until the next edge. */
int watch_read(Watch *watch, Buf *out, size_t limit);
int watch_write(Watch *watch, Str bytes);

/* The next wait will end by `deadline`. */
void loop_wake_at(usec_t deadline);

/* Something got done, so every step is due again. */
void loop_progress(void);

void loop_wait(void);
