/* A set of secrets, and a search for them whose cost hardly depends on how many there are.
 *
 * No spelling of a secret is shorter than the secret, so it is enough to look at four bytes in each stride of
 * about that length. If they lie in a spelling, they are either four bytes of a secret or a part of an
 * escape. Only where they could be is the stride before them searched byte by byte. */
#pragma once

#include "gateway/spelling.h"

typedef struct {
    char *secret, *stand_in;
    bool is_doubtful; /* the guest may have chosen it, as it may a cookie's value */
} Needle;

typedef struct {
    Needle *needles;
    size_t count;
    bool has_doubtful; /* or has had */
    struct Sieve *sieve;
} Needles;

/* `secret` has no control character. */
void needles_add(Needles *needles, Str secret, Str stand_in);
void needles_add_doubtful(Needles *needles, Str secret, Str stand_in);
void needles_forget_doubtful(Needles *needles);
void needles_free(Needles *needles);

/* The first place from `at` on where one might begin, or the length of `text`. */
size_t needles_seek(const Needles *needles, Str text, size_t at);

/* For a text that is whole. */
bool needles_may_be_in(const Needles *needles, Str text);

/* As spelling_match(), for a text that is not empty. */
static inline size_t needle_match(const Needle *needle, Str text) {
    bool may_match = text.ptr[0] == needle->secret[0] || str_has(STR(ESCAPE_STARTS), text.ptr[0]);
    return may_match ? spelling_match(text, needle->secret) : 0;
}
