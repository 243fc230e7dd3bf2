#include "protocol/frame.h"

#include <assert.h>

enum {
    MARKER_SIZE = 8
};

void frame_encode(Buf *out, const Frame *frame) {
    assert(frame->payload.len <= FRAME_MAX_PAYLOAD);
    buf_put_uint(out, frame->marker, MARKER_SIZE);
    buf_put_uint(out, frame->type, 1);
    buf_put_uint(out, frame->kind, 1);
    buf_put_uint(out, frame->payload.len, 2);
    buf_put_uint(out, frame->stream, 4);
    buf_put_uint(out, frame->offset, 8);
    buf_append(out, frame->payload);
    buf_put_uint(out, frame->marker, MARKER_SIZE);
}

/* How many bytes cannot be the start of a frame. */
static size_t count_noise(Str input, uint64_t marker, uint64_t other_marker) {
    uint64_t window = 0;
    for (size_t i = 0; i < input.len; i++) {
        window = window << 8 | (uint8_t)input.ptr[i];
        if (i >= MARKER_SIZE - 1 && (window == marker || window == other_marker))
            return i - (MARKER_SIZE - 1);
    }
    return input.len - MIN(input.len, MARKER_SIZE - 1);
}

size_t frame_decode(Str input, uint64_t marker, uint64_t other_marker, Frame *ret) {
    *ret = (Frame){};
    size_t noise = count_noise(input, marker, other_marker);
    if (noise > 0)
        return noise;

    Reader reader = {.rest = input};
    Frame frame = {.marker = read_u64(&reader)};
    frame.type = read_u8(&reader);
    frame.kind = read_u8(&reader);
    size_t length = read_u16(&reader);
    frame.stream = read_u32(&reader);
    frame.offset = read_u64(&reader);
    if (length > FRAME_MAX_PAYLOAD)
        return MARKER_SIZE;
    frame.payload = read_bytes(&reader, length);
    uint64_t closing = read_u64(&reader);
    if (reader.failed)
        return 0;

    /* A frame that was cut is dropped whole: its payload is never searched for markers. */
    if (closing == frame.marker)
        *ret = frame;
    return FRAME_OVERHEAD + length;
}
