/* Randomness, digests and base64. */
#pragma once

#include "base/buf.h"

void random_fill(void *bytes, size_t count);
uint64_t random_u64(void);

typedef struct {
    char text[65];
} RandomHex;

/* Of up to 32 bytes. */
RandomHex random_hex(size_t count);

typedef struct {
    char hex[65];
} Sha256;

Sha256 sha256(Str bytes);
Sha256 sha256_concat(Str first, Str second);

/* The same, a piece at a time. Zero is a valid initial state. */
typedef struct {
    struct evp_md_ctx_st *context;
} Hasher;

void hasher_add(Hasher *hasher, Str bytes);
Sha256 hasher_finish(Hasher *hasher);
void hasher_free(Hasher *hasher);
#define _hasher_ _cleanup_(hasher_free)

/* Of the offset and the bytes of each 4 KiB that are not all zeroes, so holes cost nothing. It blocks. */
int sha256_of_sparse_file(int file, Sha256 *ret);

void base64_encode(Buf *out, Str bytes);
int base64_decode(Buf *out, Str text);
