/* Replacing secrets in a stream of bytes, with no I/O.
 *
 * Each character of a secret may come plain, percent-encoded or escaped as in JSON or HTML, in any mix. Only
 * bytes that could begin a secret are held back. */
#pragma once

#include "base/buf.h"

typedef struct {
    char *secret, *stand_in;
} Needle;

typedef struct {
    Needle *needles;
    size_t count;
    size_t reach;                 /* the most bytes that one can take, fully escaped */
    uint8_t pairs[256 * 256 / 8]; /* a bit for each two bytes that might begin a needle */
} Needles;

void needles_add(Needles *needles, Str secret, Str stand_in);
void needles_free(Needles *needles);

typedef struct {
    const Needles *needles;
    bool keeps_length; /* cuts or pads each stand-in, for content whose length has been stated */
    Buf held;
    uint64_t replaced;
} Scrubber;

void scrub_piece(Scrubber *scrubber, Str piece, Buf *out);

/* At the end of a message that is known to be whole. */
void scrub_end(Scrubber *scrubber, Buf *out);

/* A message of its own, which leaves any stream alone. */
void scrub_whole(Scrubber *scrubber, Str text, Buf *out);

void scrubber_free(Scrubber *scrubber);
