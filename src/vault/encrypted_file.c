#include "vault/encrypted_file.h"

#include "base/home.h"
#include "crypto/aead.h"
#include "crypto/openssl.h"
#include "crypto/primitives.h"

enum {
    VERSION = 1
};

int vault_file_write(const char *path, json_t *document, Error *err) {
    _buf_ Buf text = {};
    json_object_set_new(document, "version", json_integer(VERSION));
    json_append(&text, document);
    json_decref(document);
    if (buf_len(&text) > MAX_VAULT_FILE)
        return fail_code(err, -EFBIG, "cannot write %s/%s", home_path(), path);
    return vault_files->write(path, buf_str(&text), err);
}

int vault_file_damaged(const char *path, Error *err) {
    if (vault_is_shared())
        return fail(err, -EBADMSG,
                    "%s in the fleet's database belongs with another master key, or is damaged; give every "
                    "control server the same master_key",
                    path);
    return fail(err, -EBADMSG,
                "%s/%s is damaged, or belongs with another master key; restore it from a backup", home_path(),
                path);
}

int vault_file_read(const char *path, json_t **ret, Error *err) {
    _buf_ Buf text = {};
    json_auto_t *document = NULL;
    TRY(vault_files->read(path, &text, err));
    if (json_parse_object(buf_str(&text), &document, NULL) < 0)
        return vault_file_damaged(path, err);
    if (json_integer_value(json_object_get(document, "version")) != VERSION)
        return fail(err, -EPROTO, "%s/%s was written by a newer Airlock; upgrade this one", home_path(),
                    path);
    *ret = TAKE(document);
    return 0;
}

static void append_associated_data(const char *path, const json_t *public, Buf *out) {
    buf_put_blob(out, str_from(path));
    json_append(out, public);
}

int encrypted_file_write(const MasterKey *key, const char *path, const json_t *public, Str plain,
                         Error *err) {
    _buf_ Buf associated = {}, encrypted = {}, text = {};
    append_associated_data(path, public, &associated);
    if (aead_encrypt(key->bytes[0], buf_str(&associated), plain, &encrypted) < 0)
        return fail_tls(err, "cannot encrypt");
    base64_encode(&text, buf_str(&encrypted));
    return vault_file_write(path, json_pack("{sO, ss}", "public", public, "sealed", buf_cstr(&text)), err);
}

int encrypted_file_read(const MasterKey *key, const char *path, json_t **public, Buf *plain, Error *err) {
    json_auto_t *document = NULL;
    _buf_ Buf associated = {}, encrypted = {};
    TRY(vault_file_read(path, &document, err));
    json_t *claimed = json_object_get(document, "public");
    if (!claimed || base64_decode(&encrypted, str_from(json_text(document, "sealed"))) < 0)
        return vault_file_damaged(path, err);

    append_associated_data(path, claimed, &associated);
    for (size_t i = 0; i < key->count; i++) {
        if (aead_decrypt(key->bytes[i], buf_str(&associated), buf_str(&encrypted), plain) == 0) {
            *public = json_incref(claimed);
            return (int)i;
        }
    }
    return vault_file_damaged(path, err);
}
