#include "gateway/redact/websocket.h"

#include <wslay/wslay.h>

enum {
    FRAGMENT_SIZE = 64 * KIB, /* a longer frame goes on in several */
    MAX_CONTROL = 125,
};

static ssize_t take_input(uint8_t *into, size_t room, int flags, void *context) {
    EchoFrames *frames = context;
    Str piece = str_head(buf_str(frames->in), room);
    if (piece.len > 0)
        memcpy(into, piece.ptr, piece.len);
    buf_consume(frames->in, piece.len);
    return piece.len > 0 ? (ssize_t)piece.len : -1;
}

static ssize_t give_output(const uint8_t *bytes, size_t count, int flags, void *context) {
    buf_append(((EchoFrames *)context)->out, (Str){(const char *)bytes, count});
    return (ssize_t)count;
}

static void send_frame(EchoFrames *frames, uint8_t opcode, bool is_last, Str payload) {
    wslay_frame_send(frames->context, &(struct wslay_frame_iocb){.fin = is_last,
                                                                 .opcode = opcode,
                                                                 .payload_length = payload.len,
                                                                 .data = (const uint8_t *)payload.ptr,
                                                                 .data_length = payload.len});
}

static void pass_control(EchoFrames *frames, uint8_t opcode, Str data, bool ends_frame) {
    _buf_ Buf clean = {};
    buf_append(&frames->control, data);
    if (!ends_frame)
        return;
    redact_whole(frames->scrubber, buf_str(&frames->control), &clean);
    send_frame(frames, opcode, true, str_head(buf_str(&clean), MAX_CONTROL));
    buf_clear(&frames->control);
}

static void pass_data(EchoFrames *frames, Str data, bool ends_frame, bool ends_message) {
    redact_piece(frames->scrubber, data, &frames->clean);
    if (ends_message)
        redact_end(frames->scrubber, &frames->clean);
    if (!ends_frame && buf_len(&frames->clean) < FRAGMENT_SIZE)
        return;
    send_frame(frames, frames->opcode, ends_message, buf_str(&frames->clean));
    buf_clear(&frames->clean);
    frames->opcode = WSLAY_CONTINUATION_FRAME;
    frames->in_message = !ends_message;
}

/* RFC 6455 §5.2 */
static int pass_part(EchoFrames *frames, const struct wslay_frame_iocb *part) {
    bool is_control = wslay_is_ctrl_frame(part->opcode), begins_frame = frames->received == 0;
    if (part->rsv || part->mask)
        return -EBADMSG;
    if (!is_control && begins_frame) {
        if ((part->opcode == WSLAY_CONTINUATION_FRAME) != frames->in_message)
            return -EBADMSG;
        if (!frames->in_message) {
            frames->opcode = part->opcode;
            frames->scrubber->keeps_length = part->opcode == WSLAY_BINARY_FRAME;
        }
    }

    Str data = {(const char *)part->data, part->data_length};
    frames->received += data.len;
    bool ends_frame = frames->received == part->payload_length;
    if (ends_frame)
        frames->received = 0;
    if (is_control)
        pass_control(frames, part->opcode, data, ends_frame);
    else
        pass_data(frames, data, ends_frame, ends_frame && part->fin);
    return 0;
}

int echo_frames_pass(EchoFrames *frames, Buf *in, Buf *out, Error *err) {
    static const struct wslay_frame_callbacks callbacks = {give_output, take_input, NULL};
    if (!frames->context && wslay_frame_context_init(&frames->context, &callbacks, frames) < 0)
        abort();
    frames->in = in;
    frames->out = out;
    for (;;) {
        struct wslay_frame_iocb part;
        ssize_t n = wslay_frame_recv(frames->context, &part);
        if (n == WSLAY_ERR_WANT_READ && buf_len(in) == 0)
            return 0;
        if (n != WSLAY_ERR_WANT_READ && (n < 0 || pass_part(frames, &part) < 0))
            return fail(err, -EBADMSG,
                        "a WebSocket frame is malformed or compressed, so it cannot be checked for secrets");
    }
}

void echo_frames_free(EchoFrames *frames) {
    wslay_frame_context_free(frames->context);
    buf_free(&frames->clean);
    buf_free(&frames->control);
}
