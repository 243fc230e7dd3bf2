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

/* Whether that byte of `text` belongs to a word: a run of the characters that tokens are made of, with their
 * escapes in URLs and JSON. */
bool is_in_word(Str text, size_t at);
