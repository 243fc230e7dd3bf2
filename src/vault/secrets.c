#include "vault/secrets.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/fiber.h"
#include "base/fs.h"
#include "base/home.h"
#include "policy/secret.h"

#define SECRETS HOME_VAULT "/secrets"

enum {
    MAX_PER_TENANT = 4096
};

static int locate_folder(const char *tenant, char **ret, Error *err) {
    if (!str_is_word(str_from(tenant), "-_"))
        return fail(err, -EINVAL, "that is not a tenant's name");
    *ret = xasprintf(SECRETS "/%s", tenant);
    return 0;
}

static int locate(SecretId id, char **folder, char **path, Error *err) {
    TRY(secret_name_check(id.name, err));
    TRY(locate_folder(id.tenant, folder, err));
    *path = xasprintf("%s/%s", *folder, id.name);
    return 0;
}

static int unknown(SecretId id, Error *err) {
    return fail(err, -ENOENT, "there is no secret %s; store it with `airlock secret set %s --to HOST`",
                id.name, id.name);
}

static int make_tenant_folder(void *folder) {
    TRY(make_folder(AT_FDCWD, SECRETS, 0700));
    TRY(make_folder(AT_FDCWD, folder, 0700));
    TRY(sync_path(HOME_VAULT));
    return sync_path(SECRETS);
}

int secret_store(const MasterKey *key, SecretId id, const json_t *destinations, Str value,
                 json_t **description, Error *err) {
    _free_ char *folder = NULL, *path = NULL;
    TRY(locate(id, &folder, &path, err));
    TRY(destinations_check(destinations, err));
    TRY(secret_value_check(value, err));

    _strv_ Strv names = {};
    int r = list_folder(AT_FDCWD, folder, &names) < 0 ? fiber_offload(make_tenant_folder, folder) : 0;
    if (r < 0)
        return fail_code(err, r, "cannot make %s/%s", home_path(), folder);
    if (names.count >= MAX_PER_TENANT && !strv_contains(&names, id.name))
        return fail(err, -ERANGE, "there are %d secrets already; remove one with `airlock secret rm`",
                    MAX_PER_TENANT);

    json_auto_t *public =
        json_pack("{ss, sO, ss}", "name", id.name, "to", destinations, "updated", timestamp_now().text);
    TRY(sealed_write(key, path, public, value, err));
    *description = TAKE(public);
    return 0;
}

int secret_load(const MasterKey *key, SecretId id, json_t **description, Buf *value, Error *err) {
    _free_ char *folder = NULL, *path = NULL;
    TRY(locate(id, &folder, &path, err));
    int r = sealed_read(key, path, description, value, err);
    return r == -ENOENT ? unknown(id, err) : r;
}

static int sync_folder(void *folder) {
    return sync_path(folder);
}

int secret_remove(SecretId id, Error *err) {
    _free_ char *folder = NULL, *path = NULL;
    TRY(locate(id, &folder, &path, err));
    int r = unlink(path) < 0 ? negative_errno() : fiber_offload(sync_folder, folder);
    if (r == -ENOENT)
        return fail(err, r, "there is no secret %s; `airlock secret ls` lists them", id.name);
    return r < 0 ? fail_code(err, r, "cannot remove the secret %s", id.name) : 0;
}

int secret_list(const MasterKey *key, const char *tenant, json_t **descriptions, Error *err) {
    _free_ char *folder = NULL;
    _strv_ Strv names = {};
    TRY(locate_folder(tenant, &folder, err));
    int r = list_folder(AT_FDCWD, folder, &names);
    if (r < 0 && r != -ENOENT)
        return fail_code(err, r, "cannot list the secrets");

    json_auto_t *list = json_array();
    for (size_t i = 0; i < names.count; i++) {
        json_t *description;
        _buf_ Buf value = {};
        if (secret_name_check(names.items[i], NULL) < 0)
            continue; /* a draft */
        TRY(secret_load(key, (SecretId){tenant, names.items[i]}, &description, &value, err));
        json_array_append_new(list, description);
    }
    *descriptions = TAKE(list);
    return 0;
}
