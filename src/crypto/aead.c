#include "crypto/aead.h"

#include <limits.h>

#include "crypto/openssl.h"
#include "crypto/primitives.h"

typedef struct {
    const uint8_t *key, *nonce;
    Str associated;
    Str input;
    uint8_t *output; /* as long as the input, and may be the same memory */
    uint8_t *tag;    /* written when encrypting, and checked when decrypting */
} Operation;

static bool run_cipher(const Operation *op, bool encrypt) {
    int length;
    _cleanup_(EVP_CIPHER_CTX_freep) EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    return cipher && op->input.len <= INT_MAX && op->associated.len <= INT_MAX &&
           EVP_CipherInit_ex2(cipher, EVP_aes_256_gcm(), op->key, op->nonce, encrypt, NULL) &&
           EVP_CipherUpdate(cipher, NULL, &length, (const uint8_t *)op->associated.ptr,
                            (int)op->associated.len) &&
           EVP_CipherUpdate(cipher, op->output, &length, (const uint8_t *)op->input.ptr,
                            (int)op->input.len) &&
           (encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, AEAD_TAG_SIZE, op->tag)) &&
           EVP_CipherFinal_ex(cipher, op->output + length, &length) &&
           (!encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, AEAD_TAG_SIZE, op->tag));
}

int aead_encrypt(const uint8_t *key, Str associated, Str plain, Buf *out) {
    size_t size = AEAD_NONCE_SIZE + plain.len + AEAD_TAG_SIZE;
    uint8_t *nonce = (uint8_t *)buf_reserve(out, size), *text = nonce + AEAD_NONCE_SIZE;
    random_fill(nonce, AEAD_NONCE_SIZE);
    if (!run_cipher(&(Operation){key, nonce, associated, plain, text, text + plain.len}, true))
        return -EIO;
    buf_commit(out, size);
    return 0;
}

int aead_decrypt(const uint8_t *key, Str associated, Str encrypted, Buf *out) {
    if (encrypted.len < AEAD_NONCE_SIZE + AEAD_TAG_SIZE)
        return -EBADMSG;
    Str text = {encrypted.ptr + AEAD_NONCE_SIZE, encrypted.len - AEAD_NONCE_SIZE - AEAD_TAG_SIZE};
    uint8_t *plain = (uint8_t *)buf_reserve(out, text.len), *tag = (uint8_t *)text.ptr + text.len;
    if (!run_cipher(&(Operation){key, (const uint8_t *)encrypted.ptr, associated, text, plain, tag}, false))
        return -EBADMSG;
    buf_commit(out, text.len);
    return 0;
}

static bool run_in_place(const uint8_t *key, const uint8_t *nonce, void *text, size_t length, bool encrypt) {
    return run_cipher(&(Operation){key, nonce, STR(""), {text, length}, text, (uint8_t *)text + length},
                      encrypt);
}

int aead_encrypt_in_place(const uint8_t *key, const uint8_t *nonce, void *text, size_t length) {
    return run_in_place(key, nonce, text, length, true) ? 0 : -EIO;
}

int aead_decrypt_in_place(const uint8_t *key, const uint8_t *nonce, void *text, size_t length) {
    return run_in_place(key, nonce, text, length, false) ? 0 : -EBADMSG;
}
