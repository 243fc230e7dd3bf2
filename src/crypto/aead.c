#include "crypto/aead.h"

#include "async/tls.h"
#include "crypto/primitives.h"

enum {
    NONCE_SIZE = 12,
    TAG_SIZE = 16,
};

static EVP_CIPHER_CTX *begin(const uint8_t *key, const char *nonce, Str bound, bool encrypt) {
    int length;
    _cleanup_(EVP_CIPHER_CTX_freep) EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    if (!cipher ||
        !EVP_CipherInit_ex2(cipher, EVP_aes_256_gcm(), key, (const uint8_t *)nonce, encrypt, NULL) ||
        !EVP_CipherUpdate(cipher, NULL, &length, (const uint8_t *)bound.ptr, (int)bound.len))
        return NULL;
    return TAKE(cipher);
}

static bool transform(EVP_CIPHER_CTX *cipher, Str input, Buf *out) {
    int length, none;
    uint8_t *into = (uint8_t *)buf_reserve(out, input.len);
    if (!EVP_CipherUpdate(cipher, into, &length, (const uint8_t *)input.ptr, (int)input.len) ||
        !EVP_CipherFinal_ex(cipher, into + length, &none))
        return false;
    buf_commit(out, (size_t)length);
    return true;
}

int aead_encrypt(const uint8_t *key, Str bound, Str plain, Buf *out) {
    char nonce[NONCE_SIZE], tag[TAG_SIZE];
    random_fill(nonce, sizeof(nonce));
    buf_append(out, (Str){nonce, sizeof(nonce)});
    _cleanup_(EVP_CIPHER_CTX_freep) EVP_CIPHER_CTX *cipher = begin(key, nonce, bound, true);
    if (!cipher || !transform(cipher, plain, out) ||
        !EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE, tag))
        return -EIO;
    buf_append(out, (Str){tag, sizeof(tag)});
    return 0;
}

int aead_decrypt(const uint8_t *key, Str bound, Str sealed, Buf *out) {
    if (sealed.len < NONCE_SIZE + TAG_SIZE)
        return -EBADMSG;
    Str ciphertext = {sealed.ptr + NONCE_SIZE, sealed.len - NONCE_SIZE - TAG_SIZE};
    _cleanup_(EVP_CIPHER_CTX_freep) EVP_CIPHER_CTX *cipher = begin(key, sealed.ptr, bound, false);
    bool holds = cipher &&
                 EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE,
                                     (char *)ciphertext.ptr + ciphertext.len) &&
                 transform(cipher, ciphertext, out);
    return holds ? 0 : -EBADMSG;
}
