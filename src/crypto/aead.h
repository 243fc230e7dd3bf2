/* AES-256-GCM. Everything that Airlock encrypts for storage goes through here. Nothing yields, and any thread
 * may call. Keys have AEAD_KEY_SIZE bytes. */
#pragma once

#include "base/buf.h"

enum {
    AEAD_KEY_SIZE = 32,
    AEAD_NONCE_SIZE = 12,
    AEAD_TAG_SIZE = 16,
};

/* Appends a random nonce, the ciphertext and the tag. `associated` is authenticated, but not stored. */
int aead_encrypt(const uint8_t *key, Str associated, Str plain, Buf *out);

/* Appends the plain text. Fails with -EBADMSG, and appends nothing, unless `encrypted` is authentic. */
int aead_decrypt(const uint8_t *key, Str associated, Str encrypted, Buf *out);

/* For bulk data. `text` has `length` bytes, and then AEAD_TAG_SIZE more for the tag. The caller must never
 * encrypt twice with the same key and nonce. After a failure, `text` holds nothing that can be trusted. */
int aead_encrypt_in_place(const uint8_t *key, const uint8_t *nonce, void *text, size_t length);
int aead_decrypt_in_place(const uint8_t *key, const uint8_t *nonce, void *text, size_t length);
