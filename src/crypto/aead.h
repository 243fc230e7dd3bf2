/* AES-256-GCM for small messages. A sealed one is a random nonce, the ciphertext and the tag. */
#pragma once

#include "base/buf.h"

enum {
    AEAD_KEY_SIZE = 32
};

/* `bound` is authenticated, but not stored. Opening adds to `out` only if all holds. */
int aead_encrypt(const uint8_t *key, Str bound, Str plain, Buf *out);
int aead_decrypt(const uint8_t *key, Str bound, Str sealed, Buf *out);
