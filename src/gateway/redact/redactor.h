/* Replacing secrets in a stream of bytes, with no I/O.
 *
 * A guest may be able to have its own text echoed. So until a whole secret occurs in the text, nothing that
 * comes out may depend on the secrets: not on their values, their lengths or their alphabets.
 *
 * What is held back therefore follows from a rule that holds for every secret: none has a control character.
 * Text is released up to the last of those, which for an event stream is the end of an event. Of a line that
 * grows long, a tail of fixed length waits.
 *
 * The guest may also have chosen a doubtful needle, as it may a cookie's value, and have made it of known
 * text and a guess at how the secret next to that text begins. Whether such a needle matches must not show:
 * - Doubtful needles are sought only between the matches of the others.
 * - One that lies within a word hides the whole word, as any other needle in that word would.
 * - One that spans several words counts only if it cuts none of them, so it can test no part of a word. */
#pragma once

#include "base/buf.h"
#include "gateway/redact/matcher.h"

enum {
    /* The longest spellings that are recognised, of a secret and of a doubtful needle. */
    SCRUB_MAX_SECRET = 96 * KIB,
    SCRUB_MAX_DOUBTFUL = 24 * KIB,

    /* What becomes of a byte is decided by the text within this distance of it. */
    SCRUB_CONTEXT = 128 * KIB,
    SCRUB_MAX_HELD = 192 * KIB,
};

/* How far into a text the matches before it reach: all of them, and those that are not doubtful. */
typedef struct {
    size_t replaced, certain;
} Overhang;

typedef struct {
    const SecretMatcher *matcher;
    const SecretMatcher *doubtful; /* or NULL */
    bool keeps_length;             /* cuts or pads each stand-in, for content whose length has been stated */
    Buf held;                      /* the unfinished line, as it came */
    Overhang overhang;             /* into that */
    uint64_t replaced;
} Redactor;

void redact_piece(Redactor *scrubber, Str piece, Buf *out);

/* At the end of a message that is known to be whole. */
void redact_end(Redactor *scrubber, Buf *out);

/* A message of its own, which leaves any stream alone. */
void redact_whole(Redactor *scrubber, Str text, Buf *out);

/* Whether such a message has any needle in it. */
bool scrubber_may_change(const Redactor *scrubber, Str text);

void redactor_free(Redactor *scrubber);
