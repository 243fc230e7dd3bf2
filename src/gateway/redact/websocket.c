#include "gateway/redact/websocket.h"

#include <wslay/wslay.h>

enum {
    FRAGMENT_SIZE = 64 * KIB, /* a longer frame is split */
    MAX_CONTROL = 125,
};

static ssize_t take_input(uint8_t *into, size_t room, int flags, void *context) {
    WebSocketFilter *filter = context;
    Str piece = str_head(buf_str(filter->in), room);
    if (piece.len > 0)
        memcpy(into, piece.ptr, piece.len);
    buf_consume(filter->in, piece.len);
    return piece.len > 0 ? (ssize_t)piece.len : -1;
}

static ssize_t give_output(const uint8_t *bytes, size_t count, int flags, void *context) {
    buf_append(((WebSocketFilter *)context)->out, (Str){(const char *)bytes, count});
    return (ssize_t)count;
}

static void send_frame(WebSocketFilter *filter, uint8_t opcode, bool is_last, Str payload) {
    wslay_frame_send(filter->context, &(struct wslay_frame_iocb){.fin = is_last,
                                                                 .opcode = opcode,
                                                                 .payload_length = payload.len,
                                                                 .data = (const uint8_t *)payload.ptr,
                                                                 .data_length = payload.len});
}

static void pass_control(WebSocketFilter *filter, uint8_t opcode, Str data, bool ends_frame) {
    _buf_ Buf clean = {};
    buf_append(&filter->control, data);
    if (!ends_frame)
        return;
    redact_whole(filter->redactor, buf_str(&filter->control), &clean);
    send_frame(filter, opcode, true, str_head(buf_str(&clean), MAX_CONTROL));
    buf_clear(&filter->control);
}

static void pass_data(WebSocketFilter *filter, Str data, bool ends_frame, bool ends_message) {
    redact_piece(filter->redactor, data, &filter->clean);
    if (ends_message)
        redact_end(filter->redactor, &filter->clean);
    if (!ends_frame && buf_len(&filter->clean) < FRAGMENT_SIZE)
        return;
    send_frame(filter, filter->opcode, ends_message, buf_str(&filter->clean));
    buf_clear(&filter->clean);
    filter->opcode = WSLAY_CONTINUATION_FRAME;
    filter->in_message = !ends_message;
}

/* RFC 6455 §5.2 */
static int pass_part(WebSocketFilter *filter, const struct wslay_frame_iocb *part) {
    bool is_control = wslay_is_ctrl_frame(part->opcode), begins_frame = filter->received == 0;
    if (part->rsv || part->mask)
        return -EBADMSG;
    if (!is_control && begins_frame) {
        if ((part->opcode == WSLAY_CONTINUATION_FRAME) != filter->in_message)
            return -EBADMSG;
        if (!filter->in_message) {
            filter->opcode = part->opcode;
            filter->redactor->keeps_length = part->opcode == WSLAY_BINARY_FRAME;
        }
    }

    Str data = {(const char *)part->data, part->data_length};
    filter->received += data.len;
    bool ends_frame = filter->received == part->payload_length;
    if (ends_frame)
        filter->received = 0;
    if (is_control)
        pass_control(filter, part->opcode, data, ends_frame);
    else
        pass_data(filter, data, ends_frame, ends_frame && part->fin);
    return 0;
}

int websocket_filter_pass(WebSocketFilter *filter, Buf *in, Buf *out, Error *err) {
    static const struct wslay_frame_callbacks callbacks = {give_output, take_input, NULL};
    if (!filter->context && wslay_frame_context_init(&filter->context, &callbacks, filter) < 0)
        abort();
    filter->in = in;
    filter->out = out;
    for (;;) {
        struct wslay_frame_iocb part;
        ssize_t n = wslay_frame_recv(filter->context, &part);
        if (n == WSLAY_ERR_WANT_READ && buf_len(in) == 0)
            return 0;
        if (n != WSLAY_ERR_WANT_READ && (n < 0 || pass_part(filter, &part) < 0))
            return fail(err, -EBADMSG,
                        "a WebSocket frame is malformed or compressed, so it cannot be checked for secrets");
    }
}

void websocket_filter_free(WebSocketFilter *filter) {
    wslay_frame_context_free(filter->context);
    buf_free(&filter->clean);
    buf_free(&filter->control);
}
