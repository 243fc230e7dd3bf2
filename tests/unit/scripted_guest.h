/* The far end of a Channel, with no VM: it answers each request with the same prepared messages, and then
 * stops the channel, so that a call that wants more fails instead of waiting. */
#pragma once

#include "guest_client/call.h"

typedef struct {
    Channel channel;
    Mux far_end;
    Str script; /* for each message, a byte for its kind and then a blob */
    uint8_t request;
    Buf fields; /* of the request */
    FiberGroup fiber;
} ScriptedGuest;

static inline void script_add(Buf *script, GuestMessage kind, Str payload) {
    buf_put_uint(script, kind, 1);
    buf_put_blob(script, payload);
}

static inline void scripted_guest_exchange(ScriptedGuest *guest) {
    Mux *ends[] = {&guest->channel.mux, &guest->far_end};
    for (int turn = 0; turn < 16; turn++) {
        mux_flush(ends[turn % 2]);
        buf_move(&ends[1 - turn % 2]->in, &ends[turn % 2]->out);
        mux_receive(ends[1 - turn % 2]);
    }
}

/* Runs when the call under test first yields, by which time it has sent its request. */
static inline void scripted_guest_answer(void *argument) {
    ScriptedGuest *guest = argument;
    MuxMessage request;
    scripted_guest_exchange(guest);
    MuxStream *stream = TAILQ_FIRST(&guest->far_end.streams);
    if (stream && mux_peek(stream, &request)) {
        guest->request = request.kind;
        buf_append(&guest->fields, request.payload);
        for (Reader script = {.rest = guest->script}; mux_can_send(stream);) {
            uint8_t kind = read_u8(&script);
            Str payload = read_blob(&script);
            if (script.failed)
                break;
            mux_send(stream, kind, str_head(payload, MUX_MAX_MESSAGE));
        }
    }
    scripted_guest_exchange(guest);
    channel_stop(&guest->channel, "the script has ended");
}

static inline Channel *scripted_guest_start(ScriptedGuest *guest, Str script) {
    *guest = (ScriptedGuest){.script = script};
    channel_init(&guest->channel);
    mux_init_guest(&guest->far_end);
    mux_hello(&guest->channel.mux, UINT64_C(0x1122334455667700));
    fiber_spawn(&guest->fiber, scripted_guest_answer, guest);
    return &guest->channel;
}

static inline void scripted_guest_free(ScriptedGuest *guest) {
    fiber_group_stop(&guest->fiber);
    channel_free(&guest->channel);
    mux_free(&guest->far_end);
    buf_free(&guest->fields);
}
#define _scripted_guest_ _cleanup_(scripted_guest_free)
