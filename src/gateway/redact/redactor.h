/* Replaces secrets with their placeholders in a stream of bytes. No I/O.
 *
 * A guest may be able to make a server send back text of its own choosing. So until a whole secret occurs
 * in the text, the output and its timing must not depend on the secrets: not on their values, their
 * lengths or their alphabets.
 *
 * What is held back therefore follows from the one thing that is true of every secret: it has no control
 * character. Text is released up to the last control character, which in an event stream is the end of an
 * event. If a line grows long, only a tail of fixed length is held.
 *
 * Cookie values are untrusted patterns, because the guest may have chosen them. It could build one from
 * known text and a guess at the first bytes of the secret next to that text. The output must not show
 * whether such a pattern matched, so:
 * - Untrusted patterns are searched for only between the matches of secrets.
 * - A match inside a word replaces the whole word, just as any other match in that word would.
 * - A match across several words counts only if it splits none of them, so it cannot test part of a word. */
#pragma once

#include "base/buf.h"
#include "gateway/redact/matcher.h"

enum {
    /* The longest escaped forms that are recognised, of a secret and of an untrusted pattern. */
    REDACT_MAX_SECRET = 96 * KIB,
    REDACT_MAX_UNTRUSTED = 24 * KIB,

    /* Whether a byte is replaced depends only on the text within this distance of it. */
    REDACT_CONTEXT = 128 * KIB,
    REDACT_MAX_HELD = 192 * KIB,
};

/* How far earlier matches extend into the held text: any match, and matches of secrets. */
typedef struct {
    size_t replaced, trusted;
} Overlap;

/* The caller sets the first three fields, and owns the matchers. */
typedef struct {
    const SecretMatcher *matcher;
    const SecretMatcher *untrusted; /* or NULL */
    bool keeps_length;              /* truncate or pad each placeholder to the length of its match */
    Buf held;                       /* the unfinished line, not yet redacted */
    Overlap overlap;
    uint64_t replaced; /* the number of matches so far */
} Redactor;

/* Takes the next piece of the stream, and appends to `out` whatever can be released. */
void redact_piece(Redactor *redactor, Str piece, Buf *out);

/* Releases the held text. Call it only at the end of a message that is known to be complete. */
void redact_end(Redactor *redactor, Buf *out);

/* Redacts a separate, complete text, such as a header. The stream is not affected. */
void redact_whole(Redactor *redactor, Str text, Buf *out);

/* Whether redact_whole() might change `text`. */
bool redactor_may_change(const Redactor *redactor, Str text);

void redactor_free(Redactor *redactor);
