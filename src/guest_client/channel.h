/* The server's connection to one guest's init process, which carries all calls to that guest.
 *
 * The VMM provides a byte stream (vsock, or a virtio serial port), and cuts it whenever the guest is
 * snapshotted or restored. protocol/mux.h runs many streams over it, and resends whatever a cut has lost.
 * This module does the I/O for that: one fiber connects, reads, and reconnects after a cut, and another
 * writes. So a call only ever sees a delay.
 *
 * A channel is awake, asleep or stopped. While it is asleep the guest is paused or suspended: calls wait, and
 * their deadlines are postponed. Once it has stopped, every call fails.
 *
 * Its owner drives it with the functions here; guest_client/call.h and the modules beside it make the calls.
 * A Channel must not move after channel_init(). */
#pragma once

#include "async/fiber.h"
#include "protocol/mux.h"
#include "vmm/vmm.h"

typedef struct {
    const VmmDriver *driver;
    const Vm *vm; /* borrowed */
    Mux mux; /* each stream's `user` is a Cond, which is signalled whenever the stream may have changed */
    int fd;
    FiberGroup fibers;
    Cond changed, to_send;
    bool stopped;
    Error why_stopped; /* or why it was last reset */
    int reset_result;  /* of the calls that were open then */

    usec_t handshake_timeout; /* 0 for none; see channel_limit_handshake() */

    usec_t asleep_since; /* 0 while it is awake */
    usec_t slept;        /* in all earlier sleeps */
    unsigned n_calls;    /* that are open, not counting the server's own housekeeping */
    usec_t last_used;    /* when such a call last ended, on the wall clock */
} Channel;

void channel_init(Channel *channel);

/* Starts connecting, for the first time or after a sleep. */
void channel_start(Channel *channel, const VmmDriver *driver, const Vm *vm);

/* Waits for the handshake. Yields. */
int channel_wait_established(Channel *channel, usec_t deadline, Error *err);

/* Waits on `cond`, but fails if the channel has stopped. Postpones `*deadline` by any time that the channel
 * sleeps meanwhile. Yields. */
int channel_wait(Channel *channel, Cond *cond, usec_t *deadline, Error *err);

/* Yields until the channel has stopped, or the fiber is cancelled. */
int channel_wait_stopped(Channel *channel);

/* Until a handshake succeeds, reconnects whenever one gets no reply. This is needed after we hang up on a
 * guest that is already paused: if it later writes to that closed connection, QEMU throttles its port until
 * another connection closes. */
void channel_limit_handshake(Channel *channel);

/* Hangs up, because the guest is about to be paused. Yields. */
void channel_sleep(Channel *channel);

/* The total, including a sleep that is still going on. */
usec_t channel_time_asleep(const Channel *channel);

/* For a channel that is asleep, and whose guest will be replaced, as in a rollback. Fails the open calls with
 * `why`, and lets the channel start again even if it had stopped. */
void channel_reset(Channel *channel, const char *why);

/* From now on every call fails with `why`. The guest is not told, so its commands keep running. */
void channel_stop(Channel *channel, const char *why);

/* These two are for an owner that moves the frames of `mux` itself, in place of channel_start(). */
void channel_set_asleep(Channel *channel, bool is_asleep);
void channel_wake_calls(Channel *channel);

/* Every Call must have been closed. Yields. */
void channel_free(Channel *channel);
