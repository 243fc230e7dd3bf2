/* Turns a guest's bytes into text for a model: valid UTF-8 of bounded length, with Airlock's own remarks in
 * brackets. Nothing here yields. */
#pragma once

#include "base/buf.h"

enum {
    TEXT_LOOKAHEAD = 3 /* bytes past a cut that tell whether it splits a character */
};

/* Each NUL, and each byte that belongs to no character, becomes U+FFFD. Returns how many did. */
size_t text_append(Buf *out, Str bytes);

/* The first `limit` bytes, or fewer if that would split a character. */
Str text_head(Str bytes, size_t limit);

/* The last line that is not blank, trimmed. A carriage return ends a line too, as progress bars use it. */
Str text_last_line(Str bytes);

/* Appends a remark in brackets, on a line of its own. */
void text_note(Buf *out, const char *format, ...) _printf_(2, 3);

/* Keeps the start and the end of a stream of any length. Neither limit may be below TEXT_LOOKAHEAD. */
typedef struct {
    size_t head_limit, tail_limit;
    uint64_t total;
    Buf first, last;
} Excerpt;

void excerpt_add(Excerpt *excerpt, Str bytes);

/* Appends the whole stream if it fits the two limits together, and otherwise its two ends and a remark. */
void excerpt_write(const Excerpt *excerpt, Buf *out);

void excerpt_free(Excerpt *excerpt);
#define _excerpt_ _cleanup_(excerpt_free)
