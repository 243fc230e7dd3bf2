#include "control/import/vault.h"

#include "base/alloc.h"
#include "vault/ca.h"
#include "vault/secrets.h"
#include "vault/tenant_keys.h"

/* What the vault's code writes during vault_reencrypt(). */
static json_t *written;

static int keep(const char *path, Str bytes, Error *err) {
    return json_object_set_new(written, path, json_stringn(bytes.ptr, bytes.len)) < 0 ? -EILSEQ : 0;
}

/* A secret's path ends with its tenant and its name. */
static void name_secret(const char *path, Buf *names) {
    Str tenant, name;
    str_cut(str_skip(str_from(path), strlen(HOME_VAULT "/")), '/', &tenant, &name);
    str_cut(name, '/', &tenant, &name);
    buf_printf(names, "%s%.*s (tenant %.*s)", buf_len(names) ? ", " : "", STR_ARG(name), STR_ARG(tenant));
}

static int add_encrypted(const MasterKey *from, const MasterKey *to, Error *err) {
    _strv_ Strv paths = {};
    _buf_ Buf from_host = {};
    STRV_ADD(&paths, CA_FILE);
    TRY(tenant_keys_list_files(&paths, err));
    TRY(secrets_list_files(&paths, err));
    FOR_EACH_OF(path, paths.items, paths.count) {
        json_auto_t *public = NULL;
        _buf_ Buf plain = {};
        TRY(encrypted_file_read(from, *path, &public, &plain, err));
        if (json_object_get(public, "source"))
            name_secret(*path, &from_host);
        TRY(encrypted_file_write(to, *path, public, buf_str(&plain), err));
    }
    if (buf_len(&from_host) > 0)
        return fail(
            err, -EOPNOTSUPP,
            "a fleet cannot have secrets that come from a file or a command: %.600s; give each a value with "
            "`airlock secret set`, or remove it",
            buf_cstr(&from_host));
    return 0;
}

/* The database keeps each time as text. */
static int add_uses(Error *err) {
    _strv_ Strv names = {};
    TRY(home_files.list(SECRET_USES, &names, err));
    FOR_EACH_OF(name, names.items, names.count) {
        _free_ char *path = xasprintf(SECRET_USES "/%s", *name);
        json_object_set_new(written, path, json_sprintf("%ju", (uintmax_t)home_files.touched(path)));
    }
    return 0;
}

int vault_reencrypt(const MasterKey *from, const MasterKey *to, json_t **ret, Error *err) {
    VaultFiles files = home_files;
    files.write = keep;
    vault_files = &files;
    written = json_object();
    int r = add_encrypted(from, to, err) ?: add_uses(err);
    vault_files = &home_files;
    json_auto_t *made = TAKE(written);
    TRY(r);
    *ret = TAKE(made);
    return 0;
}
