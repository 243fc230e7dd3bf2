/* Random bytes, SHA-256, HMAC and base64. Nothing yields, and any thread may call. */
#pragma once

#include "base/buf.h"

/* From the kernel's generator, so fit for keys. */
void random_fill(void *bytes, size_t count);
uint64_t random_u64(void);

typedef struct {
    char text[65];
} RandomHex;

/* `count` random bytes, up to 32, in hex. */
RandomHex random_hex(size_t count);

enum {
    SHA256_SIZE = 32
};

typedef struct {
    char hex[2 * SHA256_SIZE + 1];
} Sha256;

Sha256 sha256(Str bytes);
Sha256 sha256_concat(Str first, Str second);
void sha256_raw(Str bytes, uint8_t ret[SHA256_SIZE]);

/* SHA-256 of data that comes in pieces. Zero is a valid initial state, and hasher_finish() returns to it. */
typedef struct {
    struct evp_md_ctx_st *context;
} Hasher;

void hasher_add(Hasher *hasher, Str bytes);
Sha256 hasher_finish(Hasher *hasher);
void hasher_free(Hasher *hasher);
#define _hasher_ _cleanup_(hasher_free)

/* Hashes the offset and the bytes of each 4 KiB page that is not all zeroes, so holes cost nothing. Blocks.
 */
int sha256_of_sparse_file(int file, Sha256 *ret);

/* RFC 2104. To sign something that a client will bring back, use crypto/token.h. */
void hmac_sha256(Str key, Str message, uint8_t ret[SHA256_SIZE]);

/* Takes a time that depends only on the lengths, so it is safe for comparing secrets. */
bool constant_time_equal(Str a, Str b);

/* Both append to `out`. The alphabet is the standard one, and padding is required (RFC 4648 §4). */
void base64_encode(Buf *out, Str bytes);
int base64_decode(Buf *out, Str text);

/* The same with the alphabet for URLs, and no padding (RFC 4648 §5). */
void base64url_encode(Buf *out, Str bytes);
int base64url_decode(Buf *out, Str text);
