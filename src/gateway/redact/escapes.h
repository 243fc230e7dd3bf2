/* Recognising a secret in which each character may come plain, percent-encoded or escaped as in JSON or HTML,
 * in any mix. */
#pragma once

#include "base/str.h"

#define ESCAPE_STARTS "%\\&"

enum {
    SPELLING_MAX_GROWTH = sizeof("\\u0000") - 1
};

/* The length of the longest spelling of `secret` that `text` begins with, or 0. */
size_t spelling_match(Str text, const char *secret);

typedef struct {
    size_t length; /* without its first character, or 0 if this is no escape */
    bool is_cut;   /* then more text might make it one */
    char bytes[4]; /* that it stands for */
    size_t n_bytes;
} Escape;

/* The escape that `first` begins, if `rest` follows. `rest` has lost its backslashes, and one that escapes a
 * sign is no escape here. */
Escape escape_read(char first, Str rest);

/* Whether that byte of `text` belongs to a word: a run of the characters that tokens are made of, with their
 * escapes in URLs and JSON. */
bool is_in_word(Str text, size_t at);
