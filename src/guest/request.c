#include "guest/request.h"

#include "base/alloc.h"
#include "guest/loop.h"

void request_send(Request *request, GuestMessage kind, Str payload) {
    mux_send(request->stream, kind, payload);
    loop_progress();
}

void request_send_uint(Request *request, GuestMessage kind, GuestTag tag, uint64_t value) {
    _buf_ Buf fields = {};
    field_put_uint(&fields, tag, value);
    request_send(request, kind, buf_str(&fields));
}

void request_consume(Request *request) {
    mux_consume(request->stream);
    loop_progress();
}

void request_describe_failure(Buf *fields, int result, const Error *err) {
    buf_clear(fields);
    field_put_uint(fields, TAG_ERRNO, (uint64_t)-result);
    field_put(fields, TAG_TEXT, str_from(error_message(result, err)));
}

static int start(Request *request, uint8_t kind, const Handler *const *handlers, Error *err) {
    for (; *handlers; handlers++) {
        if ((*handlers)->kind != kind)
            continue;
        request->handler = *handlers;
        request->fields = buf_str(&request->text);
        request->state = xcalloc(1, request->handler->state_size);
        return request->handler->start(request, err);
    }
    return fail(err, -EOPNOTSUPP,
                "this sandbox's guest init is too old for that; run `airlock setup` and make a new sandbox");
}

static int read_request(Request *request, const Handler *const *handlers, Error *err) {
    for (MuxMessage message; mux_peek(request->stream, &message);) {
        if (buf_len(&request->text) + message.payload.len > GUEST_MAX_REQUEST)
            return fail(err, -E2BIG, "the request is too long");
        buf_append(&request->text, message.payload);
        request_consume(request);
        if (message.kind != MSG_PART)
            return start(request, message.kind, handlers, err);
    }
    return REQUEST_PENDING;
}

static void advance(Request *request, const Handler *const *handlers) {
    Error err = {};
    int r = request->handler ? request->handler->step(request, &err) : read_request(request, handlers, &err);
    if (r == REQUEST_PENDING)
        return;
    if (r < 0)
        request_describe_failure(&request->result, r, &err);
    request_send(request, r < 0 ? MSG_FAILED : MSG_DONE, buf_str(&request->result));
    request->answered = true;
}

static void release(Request *request) {
    if (request->handler && request->handler->release)
        request->handler->release(request);
    buf_free(&request->text);
    buf_free(&request->result);
    free(request->state);
    free(request);
    loop_progress();
}

void requests_step(Mux *mux, const Handler *const *handlers) {
    FOR_EACH_SAFE(stream, &mux->streams, link) {
        Request *request = stream->user ?: (stream->user = NEW(Request));
        request->stream = stream;
        if (stream->gone) {
            release(request);
            mux_close(mux, stream);
        } else if (!request->answered && mux_can_send(stream)) {
            advance(request, handlers);
        }
    }
}
