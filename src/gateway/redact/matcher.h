/* Searches text for a set of secrets, in a time that does not reveal how nearly the text matches one.
 *
 * A guest can make a server send back megabytes of its own guesses, and time the responses. So no part of
 * a secret is compared with the text until a hash of the whole secret has matched. The text is read
 * backwards, and its escapes are decoded on the way. At each byte, a rolling hash with a random key is
 * looked up once for each distinct length of secret. The time depends only on the text, and on the number
 * and the lengths of the secrets.
 *
 * Nothing here yields. */
#pragma once

#include "gateway/redact/escapes.h"

typedef struct {
    char *secret, *placeholder;
    uint64_t hash;
    uint32_t next; /* the next in its bucket, counted from 1 */
} SecretPattern;

/* Zero is the empty set. */
typedef struct {
    SecretPattern *patterns;
    size_t count;
    size_t shortest, longest;

    struct HashedLength *lengths;
    size_t n_lengths;
    uint32_t *buckets;
    unsigned bucket_bits;
} SecretMatcher;

/* Copies both strings. `secret` must have no control character. One shorter than 2 bytes is ignored. */
void matcher_add(SecretMatcher *matcher, Str secret, Str placeholder);
void matcher_free(SecretMatcher *matcher);

typedef void (*MatchCallback)(void *context, const SecretPattern *pattern, size_t start, size_t end);

/* Calls `found` for each match, plain or escaped, that begins at or after `from` and before `until`. The
 * last match is reported first. Uses 9 bytes of memory for each byte searched. */
void matcher_search(const SecretMatcher *matcher, Str text, size_t from, size_t until, MatchCallback found,
                    void *context);
