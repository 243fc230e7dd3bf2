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
Sha256 sha256_of_both(Str first, Str second);

void base64_encode(Buf *out, Str bytes);
int base64_decode(Buf *out, Str text);
