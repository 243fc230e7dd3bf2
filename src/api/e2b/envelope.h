/* The frames of a Connect stream: a byte of flags, a 32-bit length, and a message. No I/O. */
#pragma once

#include "base/json.h"

enum {
    ENVELOPE_MAX_MESSAGE = 4 * MIB,
    ENVELOPE_LAST = 1 << 1, /* it holds the outcome of a response */
};

/* Of a request. Returns how many bytes of `input` the first frame takes, or 0 if it is not all there yet. */
int envelope_parse(Str input, Str *message, Error *err);

void envelope_write(Buf *out, uint8_t flags, const json_t *message);
