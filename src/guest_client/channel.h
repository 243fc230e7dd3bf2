/* The server's end of a guest channel. It connects, and reconnects whenever it is cut, so a Call sees only
 * a delay. Each stream's `user` is a Cond, which hears of its changes. */
#pragma once

#include "async/fiber.h"
#include "protocol/mux.h"
#include "vmm/vmm.h"

typedef struct {
    const VmmDriver *driver;
    const Vm *vm;
    Mux mux;
    int fd;
    FiberGroup fibers;
    Cond changed, to_send;
    bool stopped;
    Error why_stopped; /* or why the last epoch ended */

    usec_t handshake_timeout; /* 0 for none; see channel_limit_handshake() */

    usec_t asleep_since, slept; /* the former is 0 while it is awake */
    unsigned n_calls;           /* of users, not of our own housekeeping */
    usec_t last_used;           /* by such a call; on the wall clock */
} Channel;

void channel_init(Channel *channel);

/* Connects, for the first time or after a sleep. */
void channel_start(Channel *channel, const VmmDriver *driver, const Vm *vm);
int channel_wait_established(Channel *channel, usec_t deadline, Error *err);

/* Fails once it has stopped. Puts `*deadline` off by any time that it sleeps. */
int channel_wait(Channel *channel, Cond *cond, usec_t *deadline, Error *err);

/* Until a handshake succeeds, reconnects whenever one gets no answer. This is needed after we hang up on a
 * guest that is already paused: if it later writes to that closed connection, QEMU throttles its port until
 * another connection closes. */
void channel_limit_handshake(Channel *channel);

/* Hangs up, for a guest that is about to be paused. Calls wait for it to wake, and that time does not count
 * against their deadlines. */
void channel_sleep(Channel *channel);
usec_t channel_time_asleep(const Channel *channel);

/* For one that is asleep: fails the calls under way with `why`, and lets it start again even if it had
 * stopped. */
void channel_reset(Channel *channel, const char *why);

/* From now on every call fails with `why`. The guest is not told, so its commands live on. */
void channel_stop(Channel *channel, const char *why);

/* Every Call must have been closed. */
void channel_free(Channel *channel);
