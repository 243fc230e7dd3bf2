#include "vault/master_key.h"

#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "crypto/primitives.h"
#include "vault/ca.h"
#include "vault/secrets.h"
#include "vault/tenant_keys.h"

#define OWN_KEY HOME_MASTER_KEY

enum {
    MIN_GIVEN = 32
};

static int save_own(const MasterKey *key, Error *err) {
    json_t *texts = json_array();
    for (size_t i = 0; i < key->count; i++) {
        _buf_ Buf text = {};
        base64_encode(&text, (Str){(const char *)key->bytes[i], MASTER_KEY_SIZE});
        json_array_append_new(texts, json_string(buf_cstr(&text)));
    }
    return vault_file_write(OWN_KEY, json_pack("{so}", "keys", texts), err);
}

static int add_own(MasterKey *key, Error *err) {
    json_auto_t *document = NULL;
    TRY(vault_file_read(OWN_KEY, &document, err));
    const json_t *texts = json_object_get(document, "keys");
    for (size_t i = 0; i < MAX(json_array_size(texts), 1); i++) {
        _buf_ Buf bytes = {};
        if (key->count == MAX_MASTER_KEYS ||
            base64_decode(&bytes, str_from(json_string_value(json_array_get(texts, i)))) < 0 ||
            buf_len(&bytes) != MASTER_KEY_SIZE)
            return vault_file_damaged(OWN_KEY, err);
        memcpy(key->bytes[key->count++], buf_str(&bytes).ptr, MASTER_KEY_SIZE);
    }
    return 0;
}

static int add_given(MasterKey *key, Str text, Error *err) {
    for (Str line; str_next(&text, '\n', &line);) {
        line = str_trim(line);
        if (line.len == 0)
            continue;
        if (line.len < MIN_GIVEN || !str_is_word(line, "+/=-_") || key->count == MAX_MASTER_KEYS / 2)
            return fail(err, -EINVAL,
                        "the master key's file must hold up to %d keys, one to a line; make each with "
                        "`openssl rand -base64 32`",
                        MAX_MASTER_KEYS / 2);
        sha256_raw(line, key->bytes[key->count++]);
    }
    return 0;
}

static int reencrypt(const MasterKey *key, const char *path, Error *err) {
    json_auto_t *public = NULL;
    _buf_ Buf plain = {};
    return TRY(encrypted_file_read(key, path, &public, &plain, err)) > 0
               ? encrypted_file_write(key, path, public, buf_str(&plain), err)
               : 0;
}

/* The CA's file goes first, as decrypting it proves that the keys are right. A secret that no key decrypts
 * is already lost, so it is only logged. */
static int reencrypt_all(const MasterKey *key, Error *err) {
    _strv_ Strv paths = {};
    FOR_EACH(path, ((const char *[]){CA_FILE, FLEET_CA_FILE}))
        if (TRY(vault_file_exists(*path, err)))
            TRY(reencrypt(key, *path, err));
    TRY(secrets_list_files(&paths, err));
    TRY(tenant_keys_list_files(&paths, err));
    for (size_t i = 0; i < paths.count; i++) {
        int r = reencrypt(key, paths.items[i], err);
        if (r == -EBADMSG)
            log_line("%s", err->message);
        else
            TRY(r);
    }
    return 0;
}

static int retire_older(MasterKey *key, Error *err) {
    TRY(reencrypt_all(key, err));
    while (key->count > 1)
        explicit_bzero(key->bytes[--key->count], MASTER_KEY_SIZE);
    return 0;
}

int master_key_rotate(MasterKey *key, Error *err) {
    if (key->count > 1)
        TRY(retire_older(key, err));
    MasterKey both = {.count = key->count + 1};
    random_fill(both.bytes[0], MASTER_KEY_SIZE);
    memcpy(both.bytes[1], key->bytes[0], MASTER_KEY_SIZE);
    int r = save_own(&both, err);
    if (r == 0)
        *key = both;
    explicit_bzero(&both, sizeof(both));
    TRY(r);
    TRY(retire_older(key, err));
    return save_own(key, err);
}

/* Other replicas may still encrypt with an older key, so every key stays in use for reading. */
static int load_shared(const MasterKey *key, Error *err) {
    _vault_locked_ bool held = TRY(vault_lock(err));
    return key->count > 1 ? reencrypt_all(key, err) : 0;
}

int master_key_peek(Str given, bool with_own, MasterKey *ret, Error *err) {
    *ret = (MasterKey){};
    TRY(add_given(ret, given, err));
    return with_own && path_exists(OWN_KEY) ? add_own(ret, err) : 0;
}

int master_key_load(Str given, MasterKey *ret, Error *err) {
    *ret = (MasterKey){};
    TRY(add_given(ret, given, err));
    if (vault_is_shared())
        return ret->count > 0 ? load_shared(ret, err) : -ENOKEY;
    bool is_given = ret->count > 0, has_own = path_exists(OWN_KEY);
    if (has_own)
        TRY(add_own(ret, err));
    if (ret->count == 0 && path_exists(CA_FILE))
        return fail(
            err, -ENOKEY,
            "%s/" OWN_KEY
            " is missing; restore it from a backup, or name the key's file as master_key in config.yaml",
            home_path());
    if (ret->count <= 1)
        return ret->count ? 0 : master_key_rotate(ret, err);

    TRY(retire_older(ret, err));
    if (!is_given)
        return save_own(ret, err);
    return has_own && unlink(OWN_KEY) < 0 ? fail_errno(err, "cannot remove %s/" OWN_KEY, home_path()) : 0;
}
