/* Byte ranges (RFC 9110 §14) of content that is scrubbed, with no I/O.
 *
 * A range could cut an echo into parts that the scrubber would not recognise. So the upstream is asked for a
 * fixed margin more on each side, all of that is scrubbed with no change in length, and the guest gets the
 * bytes that it asked for. Partial content that lacks those margins is refused, however it was asked for. */
#pragma once

#include "http/head.h"

typedef struct {
    /* What the guest asked for. In a suffix range, `first` counts back from the end. */
    bool is_widened, is_suffix;
    uint64_t first, last;

    /* Of the content that comes: how much is yet to be read, to be skipped, and then to be passed on. */
    bool is_partial;
    uint64_t unread, skip, left;
    Str ending;
    char last_byte;
} EchoRange;

/* Several ranges, or a malformed one, become a request for the whole content, as a server may treat them. */
void echo_range_widen(EchoRange *range, HttpHead *request);

/* Makes the head describe what the guest asked for, and sets `is_partial` if the rest of this applies. */
int echo_range_narrow(EchoRange *range, HttpHead *response, bool is_coded, Error *err);

/* For each piece before it is scrubbed, and with 0 at the end. Fails unless the head gave the true length. */
int echo_range_count(EchoRange *range, size_t count, Error *err);

/* The guest's part of the next scrubbed piece. The very last byte is left in `ending`, to be sent after the
 * margin has been read, as a client that has all it wants may hang up. */
Str echo_range_cut(EchoRange *range, Str piece);
