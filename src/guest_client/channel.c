#include "guest_client/channel.h"

#include <unistd.h>

#include "async/socket.h"
#include "base/fd.h"
#include "crypto/primitives.h"

#define CONNECT_TIMEOUT (10 * SEC)
#define HELLO_INTERVAL (1 * SEC)
#define MIN_PROBE_INTERVAL (2 * MSEC)
#define FIRST_HANDSHAKE_TIMEOUT (2 * SEC)
#define HANG_UP_TIMEOUT (1 * SEC)
#define MAX_RECONNECT_PAUSE (1 * SEC)

enum {
    READ_SIZE = 64 * KIB,
    TOLERATED_WASTE = 64 * KIB,
};

void channel_wake_calls(Channel *channel) {
    MuxStream *stream;
    TAILQ_FOREACH(stream, &channel->mux.streams, link)
        if (stream->user)
            cond_broadcast(stream->user);
    cond_broadcast(&channel->changed);
    cond_broadcast(&channel->to_send);
}

static int write_frames(Channel *channel) {
    Buf *out = &channel->mux.out;
    while (!channel->stopped && !channel->asleep_since) {
        mux_flush(&channel->mux);
        if (buf_len(out) == 0) {
            TRY(cond_wait(&channel->to_send, NEVER));
            continue;
        }
        ssize_t n = send(channel->fd, buf_str(out).ptr, buf_len(out), MSG_NOSIGNAL);
        if (n >= 0)
            buf_consume(out, (size_t)n);
        else
            TRY(errno == EAGAIN ? fd_wait(channel->fd, POLLOUT, NEVER) : negative_errno());
    }
    return 0;
}

static void run_writer(void *argument) {
    Channel *channel = argument;
    write_frames(channel);
    shutdown(channel->fd, channel->asleep_since ? SHUT_WR : SHUT_RDWR);
}

/* Sleeps a microsecond for each useless byte. That limits a guest that sends garbage to a megabyte a second,
 * which costs the server almost no time. */
static int throttle(Mux *mux) {
    if (mux->wasted < TOLERATED_WASTE)
        return 0;
    usec_t pause = mux->wasted;
    mux->wasted = 0;
    return fiber_sleep(pause);
}

/* Where only a write shows that a connection was dropped, the first repeats come quickly. */
static usec_t hello_interval(const Channel *channel, usec_t waited) {
    return channel->driver->drops_connections ? MIN(MIN_PROBE_INTERVAL + waited / 2, HELLO_INTERVAL)
                                              : HELLO_INTERVAL;
}

static int read_frames(Channel *channel) {
    Mux *mux = &channel->mux;
    for (usec_t start = clock_now();;) {
        if (mux->established)
            channel->handshake_timeout = 0;
        if (channel->handshake_timeout && clock_now() - start >= channel->handshake_timeout) {
            channel->handshake_timeout *= 2; /* the guest may only be slow */
            return -ETIMEDOUT;
        }
        usec_t interval = hello_interval(channel, clock_now() - start);
        int r = fd_wait(channel->fd, POLLIN, mux->established ? NEVER : after(interval));
        if (r == -ETIMEDOUT) {
            (interval < HELLO_INTERVAL ? mux_probe : mux_repeat_hello)(mux);
            cond_broadcast(&channel->to_send);
            continue;
        }
        TRY(r);
        ssize_t n = read(channel->fd, buf_reserve(&mux->in, READ_SIZE), READ_SIZE);
        if (n == 0 || (n < 0 && errno != EAGAIN))
            return -ECONNRESET;
        buf_commit(&mux->in, (size_t)MAX(n, 0));
        TRY(mux_receive(mux));
        channel_wake_calls(channel);
        TRY(throttle(mux));
    }
}

static int run_connection(Channel *channel) {
    channel->fd = TRY(channel->driver->connect(channel->vm, after(CONNECT_TIMEOUT)));
    FiberGroup writer = {};
    mux_hello(&channel->mux, random_u64());
    fiber_spawn(&writer, run_writer, channel);
    int r = read_frames(channel);
    fiber_group_stop(&writer);
    mux_disconnect(&channel->mux);
    fd_close(&channel->fd);
    return r;
}

void channel_stop(Channel *channel, const char *why) {
    if (!channel->stopped)
        error_format(&channel->why_stopped, "%s", why);
    channel->stopped = true;
    fiber_group_cancel(&channel->fibers);
    channel_wake_calls(channel);
}

/* Firecracker often cuts the first connection after a restore, so the first retries come quickly. */
static void keep_connected(void *argument) {
    Channel *channel = argument;
    for (usec_t pause = MSEC;; pause = MIN(pause + pause / 2, MAX_RECONNECT_PAUSE)) {
        usec_t start = clock_now();
        int r = run_connection(channel);
        if (r == -ESRCH)
            fiber_sleep(MAX_RECONNECT_PAUSE); /* lets the VMM's watcher report a better reason first */
        if (r == -EPROTONOSUPPORT || r == -ESRCH) {
            channel_stop(channel,
                         r == -ESRCH
                             ? "the sandbox's VMM has exited"
                             : "the sandbox's guest init is of another version; run `sudo airlock setup`");
            return;
        }
        if (clock_now() - start > MAX_RECONNECT_PAUSE)
            pause = MSEC;
        if (channel->asleep_since || fiber_sleep(pause) < 0)
            return;
    }
}

void channel_init(Channel *channel) {
    *channel = (Channel){.fd = -1, .reset_result = ERR_NOT_RUNNING};
    mux_init_host(&channel->mux, random_u64() | 1);
}

void channel_set_asleep(Channel *channel, bool is_asleep) {
    if (!is_asleep)
        channel->slept = channel_time_asleep(channel);
    channel->asleep_since = is_asleep ? channel->asleep_since ?: clock_now() : 0;
    channel_wake_calls(channel);
}

void channel_start(Channel *channel, const VmmDriver *driver, const Vm *vm) {
    channel->driver = driver;
    channel->vm = vm;
    channel_set_asleep(channel, false);
    if (!channel->stopped)
        fiber_spawn(&channel->fibers, keep_connected, channel);
}

void channel_limit_handshake(Channel *channel) {
    channel->handshake_timeout = FIRST_HANDSHAKE_TIMEOUT;
}

/* We wait for the VMM to close its end, which it does once it has delivered all that we sent. Until then it
 * could still write to the guest's memory, even while that is being saved. */
void channel_sleep(Channel *channel) {
    channel_set_asleep(channel, true);
    if (channel->mux.established)
        fiber_group_wait_below(&channel->fibers, 1, after(HANG_UP_TIMEOUT));
    bool was_cut = channel->fibers.count > 0;
    fiber_group_stop(&channel->fibers);
    if (was_cut)
        channel_limit_handshake(channel);
}

usec_t channel_time_asleep(const Channel *channel) {
    return channel->slept + (channel->asleep_since ? clock_now() - channel->asleep_since : 0);
}

void channel_reset(Channel *channel, const char *why) {
    if (!channel->stopped)
        error_format(&channel->why_stopped, "%s", why);
    channel->stopped = false;
    mux_begin_epoch(&channel->mux, random_u64() | 1);
    channel_wake_calls(channel);
}

int channel_wait(Channel *channel, Cond *cond, usec_t *deadline, Error *err) {
    if (channel->stopped)
        return fail(err, ERR_NOT_RUNNING, "%s", channel->why_stopped.message);
    usec_t slept = channel_time_asleep(channel);
    int r = cond_wait(cond, channel->asleep_since ? NEVER : *deadline);
    if (*deadline != NEVER)
        *deadline += channel_time_asleep(channel) - slept;
    if (r == -ETIMEDOUT)
        return fail(err, r, "the sandbox does not answer; it may be overloaded, so try again or remove it");
    return r < 0 ? fail(err, r, "the request was cancelled") : 0;
}

int channel_wait_established(Channel *channel, usec_t deadline, Error *err) {
    while (!channel->mux.established)
        TRY(channel_wait(channel, &channel->changed, &deadline, err));
    return 0;
}

int channel_wait_stopped(Channel *channel) {
    while (!channel->stopped)
        TRY(cond_wait(&channel->changed, NEVER));
    return 0;
}

void channel_free(Channel *channel) {
    fiber_group_stop(&channel->fibers);
    mux_free(&channel->mux);
}
