/* A set of secrets, and a search for them whose time does not tell how nearly a text matches one.
 *
 * A guest can have its own guesses echoed by the megabyte, and time them. So no part of a secret is compared
 * with the text until the hash of the whole secret has matched. The text is read backwards and its escapes
 * are undone, and at each byte a rolling hash under a random key is looked up once for each length that the
 * secrets have. The time depends on the text, and on the number and the lengths of the secrets. */
#pragma once

#include "gateway/redact/escapes.h"

typedef struct {
    char *secret, *stand_in;
    uint64_t hash;
    uint32_t next; /* in its bucket, counted from 1 */
} Needle;

typedef struct {
    Needle *matcher;
    size_t count;
    size_t shortest, longest;

    struct HashedLength *lengths;
    size_t n_lengths;
    uint32_t *buckets;
    unsigned bucket_bits;
} SecretMatcher;

/* `secret` has no control character. */
void matcher_add(SecretMatcher *matcher, Str secret, Str stand_in);
void matcher_free(SecretMatcher *matcher);

/* Calls `found` for each spelling of a needle in `text` that begins at `from` or later, and before `until`.
 * The last comes first. It takes 9 bytes of memory for each byte that it reads. */
typedef void (*NeedleFound)(void *context, const Needle *needle, size_t start, size_t end);
void matcher_search(const SecretMatcher *matcher, Str text, size_t from, size_t until, NeedleFound found,
                    void *context);
