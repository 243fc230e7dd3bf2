#include "vault/tenant_keys.h"

#include "base/alloc.h"
#include "config/config.h"
#include "crypto/primitives.h"

enum {
    KEY_SIZE = 32
};

static int owner_check(const char *name, Error *err) {
    return streq(name, INSTALLATION_KEY) ? 0 : tenant_name_check(str_from(name), err);
}

static int create_if_missing(const MasterKey *master, const char *path, Error *err) {
    _vault_locked_ bool held = TRY(vault_lock(err));
    _buf_ Buf key = {};
    json_auto_t *public = json_object();
    random_fill(buf_reserve(&key, KEY_SIZE), KEY_SIZE);
    buf_commit(&key, KEY_SIZE);
    return TRY(vault_file_exists(path, err)) ? 0
                                             : encrypted_file_write(master, path, public, buf_str(&key), err);
}

int tenant_key_derive(const MasterKey *master, const char *tenant, Str salt, bool may_create, Buf *out,
                      Error *err) {
    TRY(owner_check(tenant, err));
    _free_ char *path = xasprintf(TENANT_KEYS "/%s", tenant);
    if (may_create && !TRY(vault_file_exists(path, err)))
        TRY(create_if_missing(master, path, err));

    _buf_ Buf key = {};
    json_auto_t *public = NULL;
    int r = encrypted_file_read(master, path, &public, &key, err);
    if (r == -ENOENT)
        return fail(err, ERR_DAMAGED, "%s/%s is missing; restore it from a backup", home_path(), path);
    TRY(r);
    hmac_sha256(buf_str(&key), salt, (uint8_t *)buf_reserve(out, SHA256_SIZE));
    buf_commit(out, SHA256_SIZE);
    return 0;
}

int tenant_keys_list_files(Strv *paths, Error *err) {
    _strv_ Strv names = {};
    TRY(vault_files->list(TENANT_KEYS, &names, err));
    for (size_t i = 0; i < names.count; i++)
        if (owner_check(names.items[i], NULL) == 0)
            strv_addf(paths, TENANT_KEYS "/%s", names.items[i]);
    return 0;
}
