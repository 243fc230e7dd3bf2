/* Replacing secrets in a stream of bytes, with no I/O. Only bytes that could begin a secret are held back. */
#pragma once

#include "base/buf.h"
#include "gateway/needles.h"

/* How far into a text the matches before it reach: all of them, and those that are not doubtful. */
typedef struct {
    size_t replaced, certain;
} Overhang;

typedef struct {
    const Needles *needles;
    bool keeps_length; /* cuts or pads each stand-in, for content whose length has been stated */
    Buf held;
    Overhang overhang; /* into that */
    uint64_t replaced;
} Scrubber;

void scrub_piece(Scrubber *scrubber, Str piece, Buf *out);

/* At the end of a message that is known to be whole. */
void scrub_end(Scrubber *scrubber, Buf *out);

/* A message of its own, which leaves any stream alone. */
void scrub_whole(Scrubber *scrubber, Str text, Buf *out);

void scrubber_free(Scrubber *scrubber);
