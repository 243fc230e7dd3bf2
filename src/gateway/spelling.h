/* Recognising a secret in which each character may come plain, percent-encoded or escaped as in JSON or HTML,
 * in any mix. */
#pragma once

#include "base/str.h"

#define ESCAPE_STARTS "%\\&"

/* What a match returns, beside a length. */
enum {
    NO_MATCH = 0,
    CUT_SHORT = -1,
};

/* The longest spelling of `secret` that `text` begins with. Unless that `is_whole`, one that more text might
 * complete is CUT_SHORT. */
int spelling_match(Str text, bool is_whole, const char *secret);
