/* Keeping secrets out of the messages that a WebSocket server sends, of any size, with no I/O. */
#pragma once

#include "base/error.h"
#include "gateway/redact/redactor.h"

typedef struct {
    Redactor *scrubber;
    struct wslay_frame_context *context;
    Buf *in, *out;
    Buf clean, control;
    uint64_t received; /* of the frame that is coming */
    uint8_t opcode;    /* for the next data frame that we send */
    bool in_message;
} EchoFrames;

/* Takes all of `in`. The EchoFrames must not move. */
int echo_frames_pass(EchoFrames *frames, Buf *in, Buf *out, Error *err);
void echo_frames_free(EchoFrames *frames);
