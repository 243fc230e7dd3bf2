/* Recognises a secret whose characters may be plain, percent-encoded, or escaped as in JSON or HTML, in
 * any mix. No I/O. */
#pragma once

#include "base/str.h"

#define ESCAPE_STARTS "%\\&"

enum {
    ESCAPE_MAX_GROWTH = sizeof("\\u0000") - 1
};

/* If `text` begins with `secret`, plain or escaped, returns the length of the longest such match.
 * Otherwise 0. */
size_t escaped_match(Str text, const char *secret);

typedef struct {
    size_t length; /* not counting the first character; 0 if this is not an escape */
    bool is_cut;   /* the text ended, and more of it might have made an escape */
    char bytes[4]; /* what it decodes to */
    size_t n_bytes;
} Escape;

/* Decodes the escape that begins with `first` and continues in `rest`. Backslashes have been removed from
 * `rest`, so of JSON's escapes only \uXXXX is decoded here. */
Escape escape_read(char first, Str rest);

/* Whether that byte of `text` belongs to a word: a run of the characters that tokens are made of, with their
 * escapes in URLs and JSON. */
bool is_in_word(Str text, size_t at);
