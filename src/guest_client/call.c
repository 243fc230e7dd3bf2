#include "guest_client/call.h"

static int wait_for_stream(Call *call, usec_t *deadline, Error *err) {
    if (call->stream->orphaned)
        return fail(err, call->channel->reset_result, "%s", call->channel->why_stopped.message);
    if (call->stream->gone)
        return fail(err, -EIO, "the sandbox's guest init dropped the request");
    return channel_wait(call->channel, &call->changed, deadline, err);
}

static bool has_final_reply(const Call *call) {
    MuxMessage reply;
    return mux_peek(call->stream, &reply) && (reply.kind == MSG_FAILED || reply.kind == MSG_DONE);
}

/* Splits what does not fit in one message. The last piece is sent as `last`, and the others as `kind`. */
static int send_pieces(Call *call, GuestMessage kind, GuestMessage last, Str bytes, usec_t deadline,
                       Error *err) {
    do {
        while (!has_final_reply(call) && !mux_can_send(call->stream))
            TRY(wait_for_stream(call, &deadline, err));
        if (has_final_reply(call))
            return 1;
        Str piece = str_head(bytes, MUX_MAX_MESSAGE);
        bytes = str_skip(bytes, piece.len);
        mux_send(call->stream, bytes.len ? kind : last, piece);
        cond_broadcast(&call->channel->to_send);
    } while (bytes.len);
    return 0;
}

int call_write(Call *call, Str bytes, usec_t deadline, Error *err) {
    return bytes.len ? send_pieces(call, MSG_DATA, MSG_DATA, bytes, deadline, err) : 0;
}

int call_end_input(Call *call, usec_t deadline, Error *err) {
    return send_pieces(call, MSG_END, MSG_END, STR(""), deadline, err);
}

int call_open(Channel *channel, GuestMessage request, Str fields, Call *call, Error *err) {
    if (fields.len > GUEST_MAX_REQUEST)
        return fail(err, -E2BIG, "the request exceeds %d bytes; pass long data on stdin or in a file",
                    GUEST_MAX_REQUEST);
    *call = (Call){.channel = channel,
                   .stream = mux_open(&channel->mux),
                   .is_housekeeping = request == REQ_IDENTITY || request == REQ_SYNC ||
                                      request == REQ_IDLE_TIME ||
                                      (request >= REQ_FREE_RANGES && request <= REQ_VOLUME_FREEZE)};
    if (!call->stream)
        return fail(err, -EAGAIN, "the sandbox has %d requests under way; wait for one to end",
                    MUX_MAX_STREAMS);
    call->stream->user = &call->changed;
    channel->n_calls += !call->is_housekeeping;
    TRY(send_pieces(call, MSG_PART, request, fields, after(GUEST_REPLY_TIMEOUT), err));
    return 0;
}

/* The result decides the API's status, so a guest may choose among the harmless ones only. */
static int result_from_guest(uint64_t number) {
    static const int harmless[] = {EINVAL,     ENOENT, ESRCH, EEXIST, EACCES,      EPIPE,
                                   ENOSPC,     EAGAIN, E2BIG, EISDIR, ENOTDIR,     ENOTEMPTY,
                                   EOPNOTSUPP, EPERM,  ELOOP, EXDEV,  ENAMETOOLONG};
    FOR_EACH(candidate, harmless)
        if (number == (uint64_t)*candidate)
            return -*candidate;
    return number == ECONNREFUSED ? ERR_PORT_CLOSED : number == EUSERS ? ERR_UNKNOWN_USER : -EIO;
}

static int guest_failure(Str fields, Error *err) {
    Str text = field_get(fields, TAG_TEXT);
    return fail(err, result_from_guest(field_uint(fields, TAG_ERRNO)), "%.*s", (int)text.len, text.ptr);
}

bool call_has_message(const Call *call) {
    return mux_peek(call->stream, &(MuxMessage){});
}

bool call_is_broken(const Call *call) {
    return call->stream->orphaned || call->stream->gone;
}

int call_await(Call *call, usec_t deadline, Error *err) {
    while (!call_has_message(call))
        TRY(wait_for_stream(call, &deadline, err));
    return 0;
}

int call_receive(Call *call, MuxMessage *ret, usec_t deadline, Error *err) {
    MuxMessage message = {};
    TRY(call_await(call, deadline, err));
    mux_peek(call->stream, &message);
    buf_clear(&call->payload);
    buf_append(&call->payload, message.payload);
    mux_consume(call->stream);
    cond_broadcast(&call->channel->to_send);

    *ret = (MuxMessage){message.kind, buf_str(&call->payload)};
    return message.kind == MSG_FAILED ? guest_failure(ret->payload, err) : 0;
}

int call_protocol_error(Error *err) {
    return fail(err, -EIO, "the sandbox's guest init is not following the protocol; remove the sandbox");
}

/* An empty item is refused, so that a guest cannot keep a reader busy without making progress. */
int call_receive_item(Call *call, GuestMessage kind, Str *ret, usec_t deadline, Error *err) {
    MuxMessage message;
    TRY(call_receive(call, &message, deadline, err));
    if (message.kind == MSG_DONE)
        return 0;
    if (message.kind != kind || message.payload.len == 0)
        return call_protocol_error(err);
    *ret = message.payload;
    return 1;
}

int call_read(Call *call, Str *ret, usec_t deadline, Error *err) {
    return call_receive_item(call, MSG_DATA, ret, deadline, err);
}

int call_finish(Call *call, Buf *result, usec_t deadline, Error *err) {
    MuxMessage message;
    TRY(call_receive(call, &message, deadline, err));
    if (message.kind != MSG_DONE)
        return call_protocol_error(err);
    if (result)
        buf_append(result, message.payload);
    return 0;
}

int call_wait_done(Call *call, usec_t deadline, Error *err) {
    return call_finish(call, NULL, deadline, err);
}

void call_close(Call *call) {
    if (call->stream && !call->is_housekeeping) {
        call->channel->n_calls--;
        call->channel->last_used = clock_wall();
    }

    if (call->stream) {
        mux_close(&call->channel->mux, call->stream);
        cond_broadcast(&call->channel->to_send);
    }
    buf_free(&call->payload);
    *call = (Call){};
}

int call_once(Channel *channel, GuestMessage request, Str fields, usec_t timeout, Buf *result, Error *err) {
    _call_ Call call = {};
    TRY(call_open(channel, request, fields, &call, err));
    return call_finish(&call, result, after(timeout), err);
}
