/* The server's end of a guest channel. It connects, and reconnects whenever it is cut, so a Call sees only
 * a delay. Nothing that arrives is trusted. */
#pragma once

#include "base/fiber.h"
#include "base/json.h"
#include "vmm/vmm.h"
#include "wire/guest.h"
#include "wire/mux.h"

typedef struct {
    const VmmDriver *driver;
    const Vm *vm;
    Mux mux;
    int fd;
    FiberGroup fibers;
    Cond changed, to_send;
    bool stopped;
    Error why_stopped; /* or why the last epoch ended */

    usec_t asleep_since, slept; /* the former is 0 while it is awake */
    unsigned n_calls;           /* of users, not of our own housekeeping */
    usec_t last_used;           /* by such a call; on the wall clock */
} Channel;

void channel_init(Channel *channel);

/* Connects, for the first time or after a sleep. */
void channel_start(Channel *channel, const VmmDriver *driver, const Vm *vm);
int channel_wait_established(Channel *channel, usec_t deadline, Error *err);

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

/* One request to the agent. One fiber may send while another receives. */
typedef struct {
    Channel *channel;
    MuxStream *stream;
    Cond changed;
    Buf payload;
    bool is_housekeeping;
} Call;

int call_open(Channel *channel, GuestMessage request, Str fields, Call *call, Error *err);

/* Splits what does not fit one message. Returns 1, and sends no more, once the agent has answered. */
int call_send(Call *call, GuestMessage kind, Str bytes, Error *err);

/* Until there is something to receive. */
int call_await(Call *call, usec_t deadline, Error *err);

/* The payload is valid until the next call. MSG_FAILED comes back as an error. */
int call_receive(Call *call, MuxMessage *ret, usec_t deadline, Error *err);

int call_protocol_error(Error *err);

/* Takes MSG_DONE, and appends its fields to `result` if that is given. */
int call_finish(Call *call, Buf *result, usec_t deadline, Error *err);

void call_close(Call *call);
#define _call_ _cleanup_(call_close)

/* A request that the agent should answer at once. */
int channel_ask(Channel *channel, GuestMessage request, Str fields, Buf *result, Error *err);
int channel_ask_within(Channel *channel, GuestMessage request, Str fields, usec_t patience, Buf *result,
                       Error *err);
#define AGENT_TIMEOUT (2 * MINUTE)

/* One that it answers with entries. Takes the first `limit`, and leaves out those that `describe` gives NULL
 * for. */
int channel_list(Channel *channel, GuestMessage request, size_t limit, json_t *(*describe)(Str fields),
                 json_t **ret, Error *err);
