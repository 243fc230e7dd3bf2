/* Requests to the agent. Nothing that it answers is trusted. */
#pragma once

#include "base/json.h"
#include "guest_client/channel.h"
#include "protocol/guest.h"

/* One fiber may send while another receives. */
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
#define GUEST_REPLY_TIMEOUT (2 * MINUTE)

/* One that it answers with entries. Takes the first `limit`, and leaves out those that `describe` gives NULL
 * for. */
int channel_list(Channel *channel, GuestMessage request, size_t limit, json_t *(*describe)(Str fields),
                 json_t **ret, Error *err);
