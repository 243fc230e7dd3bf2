/* Encodes and decodes the frames of the channel between the server and guest init. No I/O. The manual's page
 * on formats has their layout.
 *
 * A frame begins and ends with the same 8-byte marker, which the host picks at random for each connection.
 * So a reader that starts in mid-frame, or whose frame was cut short, finds the next real frame, and no
 * payload can pass for one. The exception is HELLO, which announces the marker and so has a fixed one. */
#pragma once

#include "base/buf.h"

#define FRAME_HELLO_MARKER UINT64_C(0x4149524c4f434b21) /* "AIRLOCK!" */

enum {
    FRAME_MAX_PAYLOAD = 32 * KIB,
    FRAME_OVERHEAD = 32,
};

typedef enum {
    FRAME_HELLO = 1, /* to the guest: version, marker, epoch */
    FRAME_WELCOME,   /* to the host: version */
    FRAME_OPEN,      /* to the guest: makes a stream, or attaches to it again */
    FRAME_DATA,      /* one message, of `kind`, at `offset` */
    FRAME_ACK,       /* all before `offset` has been consumed */
    FRAME_CLOSE,     /* to the guest: forget the stream */
    FRAME_GONE,      /* to the host: there is no such stream, or none any more */
} FrameType;

typedef struct {
    uint64_t marker;
    uint8_t type;
    uint8_t kind;
    uint32_t stream;
    uint64_t offset;
    Str payload;
} Frame;

void frame_encode(Buf *out, const Frame *frame);

/* Looks at the start of `input` for a frame with either marker. Returns how many bytes to consume, or 0
 * if more are needed. If those bytes are not a frame, `ret->type` is 0. */
size_t frame_decode(Str input, uint64_t marker, uint64_t other_marker, Frame *ret);
