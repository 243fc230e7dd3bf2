/* A guest's bytes as text for a model: valid UTF-8, of bounded length, with Airlock's own words in brackets.
 */
#pragma once

#include "base/buf.h"

enum {
    TEXT_LOOKAHEAD = 3 /* bytes past a cut that tell whether it splits a character */
};

/* Each NUL, and each byte that belongs to no character, becomes U+FFFD. Returns how many did. */
size_t text_append(Buf *out, Str bytes);

/* Up to `limit` bytes, less a character that they would split. */
Str text_head(Str bytes, size_t limit);

/* On a line of its own. */
void text_note(Buf *out, const char *format, ...) _printf_(2, 3);

/* The two ends of a stream of any length. Neither limit may be below TEXT_LOOKAHEAD. */
typedef struct {
    size_t head_limit, tail_limit;
    uint64_t total;
    Buf first, last;
} Excerpt;

void excerpt_add(Excerpt *excerpt, Str bytes);

/* All of it if it fits the two limits together, and else its ends with a note between them. */
void excerpt_write(const Excerpt *excerpt, Buf *out);

void excerpt_free(Excerpt *excerpt);
#define _excerpt_ _cleanup_(excerpt_free)
