#include "vault/seal.h"

#include "base/crypto.h"
#include "base/fiber.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/tls.h"

enum {
    VERSION = 1,
    NONCE_SIZE = 12,
    TAG_SIZE = 16,
    MAX_FILE = 256 * KIB,
};

typedef struct {
    const char *path;
    Buf text;
} Writing;

static int write_now(void *argument) {
    Writing *writing = argument;
    return write_file_atomically(writing->path, buf_str(&writing->text), 0600);
}

int document_write(const char *path, json_t *document, Error *err) {
    Writing writing = {.path = path};
    json_object_set_new(document, "version", json_integer(VERSION));
    json_append(&writing.text, document);
    json_decref(document);
    int r = buf_len(&writing.text) > MAX_FILE ? -EFBIG : fiber_offload(write_now, &writing);
    buf_free(&writing.text);
    return r < 0 ? fail_code(err, r, "cannot write %s/%s", home_path(), path) : 0;
}

int document_damaged(const char *path, Error *err) {
    return fail(err, -EBADMSG,
                "%s/%s is damaged, or belongs with another master key; restore it from a backup", home_path(),
                path);
}

int document_read(const char *path, json_t **ret, Error *err) {
    _buf_ Buf text = {};
    json_auto_t *document = NULL;
    int r = read_file(AT_FDCWD, path, MAX_FILE, &text);
    if (r < 0)
        return fail_code(err, r, "cannot read %s/%s", home_path(), path);
    if (json_parse_object(buf_str(&text), &document, NULL) < 0)
        return document_damaged(path, err);
    if (json_integer_value(json_object_get(document, "version")) != VERSION)
        return fail(err, -EPROTO, "%s/%s was written by a newer Airlock; upgrade this one", home_path(),
                    path);
    *ret = TAKE(document);
    return 0;
}

static EVP_CIPHER_CTX *begin(const uint8_t *key, const char *nonce, const char *path, const json_t *public,
                             bool encrypt) {
    _buf_ Buf bound = {};
    buf_put_blob(&bound, str_from(path));
    json_append(&bound, public);

    int length;
    _cleanup_(EVP_CIPHER_CTX_freep) EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    if (!cipher ||
        !EVP_CipherInit_ex2(cipher, EVP_aes_256_gcm(), key, (const uint8_t *)nonce, encrypt, NULL) ||
        !EVP_CipherUpdate(cipher, NULL, &length, (const uint8_t *)buf_str(&bound).ptr, (int)buf_len(&bound)))
        return NULL;
    return TAKE(cipher);
}

/* Adds to `out` only if the tag, when decrypting, holds. */
static bool transform(EVP_CIPHER_CTX *cipher, Str input, Buf *out) {
    int length, none;
    uint8_t *into = (uint8_t *)buf_reserve(out, input.len);
    if (!EVP_CipherUpdate(cipher, into, &length, (const uint8_t *)input.ptr, (int)input.len) ||
        !EVP_CipherFinal_ex(cipher, into + length, &none))
        return false;
    buf_commit(out, (size_t)length);
    return true;
}

int sealed_write(const MasterKey *key, const char *path, const json_t *public, Str plain, Error *err) {
    char nonce[NONCE_SIZE], tag[TAG_SIZE];
    _buf_ Buf sealed = {}, text = {};
    random_fill(nonce, sizeof(nonce));
    buf_append(&sealed, (Str){nonce, sizeof(nonce)});

    _cleanup_(EVP_CIPHER_CTX_freep) EVP_CIPHER_CTX *cipher = begin(key->bytes[0], nonce, path, public, true);
    if (!cipher || !transform(cipher, plain, &sealed) ||
        !EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE, tag))
        return fail_tls(err, "cannot encrypt");
    buf_append(&sealed, (Str){tag, sizeof(tag)});
    base64_encode(&text, buf_str(&sealed));
    return document_write(path, json_pack("{sO, ss}", "public", public, "sealed", buf_cstr(&text)), err);
}

int sealed_read(const MasterKey *key, const char *path, json_t **public, Buf *plain, Error *err) {
    json_auto_t *document = NULL;
    _buf_ Buf sealed = {};
    TRY(document_read(path, &document, err));
    json_t *claimed = json_object_get(document, "public");
    if (!claimed || base64_decode(&sealed, str_from(json_text(document, "sealed"))) < 0 ||
        buf_len(&sealed) < NONCE_SIZE + TAG_SIZE)
        return document_damaged(path, err);

    Reader reader = {.rest = buf_str(&sealed)};
    Str nonce = read_bytes(&reader, NONCE_SIZE);
    Str ciphertext = read_bytes(&reader, reader.rest.len - TAG_SIZE);
    for (size_t i = 0; i < key->count; i++) {
        _cleanup_(EVP_CIPHER_CTX_freep) EVP_CIPHER_CTX *cipher =
            begin(key->bytes[i], nonce.ptr, path, claimed, false);
        if (cipher && EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE, (char *)reader.rest.ptr) &&
            transform(cipher, ciphertext, plain)) {
            *public = json_incref(claimed);
            return (int)i;
        }
    }
    return document_damaged(path, err);
}
