/* Redacts the messages that a WebSocket server sends, whatever their size and however they are fragmented.
 * No I/O. */
#pragma once

#include "base/error.h"
#include "gateway/redact/redactor.h"

/* The caller zeroes it and sets `redactor`, which the caller owns. It must not move. */
typedef struct {
    Redactor *redactor;
    struct wslay_frame_context *context;
    Buf *in, *out;
    Buf clean, control;
    uint64_t received; /* bytes of the current frame */
    uint8_t opcode;    /* for the next data frame that we send */
    bool in_message;
} WebSocketFilter;

/* Consumes all of `in`, and appends redacted frames to `out`. Fails on a malformed or compressed frame. */
int websocket_filter_pass(WebSocketFilter *filter, Buf *in, Buf *out, Error *err);
void websocket_filter_free(WebSocketFilter *filter);
