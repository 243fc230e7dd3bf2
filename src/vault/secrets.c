#include "vault/secrets.h"

#include "base/alloc.h"
#include "base/home.h"
#include "secret/known_hosts.h"

#define SECRETS HOME_VAULT "/secrets"

enum {
    MAX_PER_TENANT = 4096,
    MAX_DESCRIBED = 128,
};

static int locate_folder(const char *tenant, char **ret, Error *err) {
    if (!str_is_word(str_from(tenant), "-_"))
        return fail(err, -EINVAL, "that is not a tenant's name");
    *ret = xasprintf(SECRETS "/%s", tenant);
    return 0;
}

static int locate(SecretId id, char **folder, char **path, Error *err) {
    TRY(secret_or_profile_name_check(id.name, err));
    TRY(locate_folder(id.tenant, folder, err));
    *path = xasprintf("%s/%s", *folder, id.name);
    return 0;
}

void secret_free(Secret *secret) {
    json_decref(TAKE(secret->public));
    buf_free(&secret->private);
}

bool secret_is_static(const Secret *secret) {
    return !json_object_get(secret->public, "source") && !json_object_get(secret->public, "oauth");
}

bool secret_is_unbound(const Secret *secret) {
    return json_object_get(secret->public, SECRET_ANNOTATIONS) &&
           json_array_size(json_object_get(secret->public, "to")) == 0;
}

bool secret_is_profile(const Secret *secret) {
    return json_is_true(json_object_get(secret->public, "profile"));
}

bool secret_is_ssh_key(const Secret *secret) {
    return json_object_get(secret->public, "public_key");
}

int secret_store(const MasterKey *key, SecretId id, const Secret *secret, Error *err) {
    _free_ char *folder = NULL, *path = NULL;
    TRY(locate(id, &folder, &path, err));

    _strv_ Strv names = {};
    TRY(vault_files->list(folder, &names, err));
    if (names.count >= MAX_PER_TENANT && !strv_contains(&names, id.name))
        return fail(err, ERR_LIMIT_REACHED,
                    "there are %d secrets already; remove one with `airlock secret rm`", MAX_PER_TENANT);

    return encrypted_file_write(key, path, secret->public, buf_str(&secret->private), err);
}

int secret_load(const MasterKey *key, SecretId id, Secret *ret, Error *err) {
    _free_ char *folder = NULL, *path = NULL;
    TRY(locate(id, &folder, &path, err));
    int r = encrypted_file_read(key, path, &ret->public, &ret->private, err);
    return r == -ENOENT ? no_such_secret(id.name, err) : MIN(r, 0);
}

static char *use_path(SecretId id) {
    return xasprintf(SECRET_USES "/%s.%s", id.tenant, id.name);
}

int secret_remove(SecretId id, Error *err) {
    _free_ char *folder = NULL, *path = NULL;
    TRY(locate(id, &folder, &path, err));
    _free_ char *use = use_path(id);
    vault_files->remove(use, NULL);
    int r = vault_files->remove(path, err);
    if (r == -ENOENT)
        return fail(err, r, "there is no secret %s; `airlock secret ls` lists them", id.name);
    return r;
}

void secret_note_use(SecretId id) {
    _free_ char *path = use_path(id);
    vault_files->touch(path);
}

static json_t *time_or_null(usec_t wall) {
    return wall ? json_string(timestamp_of(wall).text) : json_null();
}

json_t *secret_describe(SecretId id, const Secret *secret) {
    _free_ char *path = use_path(id);
    usec_t last_used = vault_files->touched(path);
    json_t *public = secret->public, *oauth = json_object_get(public, "oauth"),
           *source = json_object_get(public, "source");
    return json_pack("{ss, sO, sO*, sO*, sO*, so*, ss, sO*, sO*, sO, so, so}", "name", id.name, "to",
                     json_object_get(public, "to"), "for", json_object_get(public, "for"), "keep",
                     json_object_get(public, "keep"), "tls", json_object_get(public, "tls"), "host_keys",
                     pins_describe(json_object_get(public, "host_keys")), "from",
                     oauth                       ? "oauth"
                     : source                    ? json_text(source, "kind")
                     : secret_is_profile(secret) ? "profile"
                                                 : "store",
                     "oauth", oauth, SECRET_ANNOTATIONS, json_object_get(public, SECRET_ANNOTATIONS),
                     "updated", json_object_get(public, "updated"), "expires",
                     time_or_null((usec_t)json_integer_value(json_object_get(public, "expires"))),
                     "last_used", time_or_null(last_used));
}

/* Leaves out the temporary files of unfinished writes. */
static int list_names(const char *folder, Strv *ret, Error *err) {
    _strv_ Strv all = {};
    TRY(vault_files->list(folder, &all, err));
    for (size_t i = 0; i < all.count; i++)
        if (str_is_word(str_from(all.items[i]), "-_"))
            STRV_ADD(ret, all.items[i]);
    return 0;
}

int secrets_describe_page(const MasterKey *key, SecretId after, json_t **ret, Error *err) {
    _free_ char *folder = NULL;
    _strv_ Strv names = {};
    TRY(locate_folder(after.tenant, &folder, err));
    TRY(list_names(folder, &names, err));

    json_auto_t *list = json_array();
    for (size_t i = 0; i < names.count && json_array_size(list) < MAX_DESCRIBED; i++) {
        _secret_ Secret secret = {};
        const SecretId id = {after.tenant, names.items[i]};
        if (strcmp(id.name, after.name) <= 0)
            continue;
        int r = secret_load(key, id, &secret, err);
        TRY(r == -ENOENT ? 0 : r ?: json_array_append_new(list, secret_describe(id, &secret)));
    }
    *ret = TAKE(list);
    return 0;
}

int secrets_list_files(Strv *ret, Error *err) {
    _strv_ Strv tenants = {};
    TRY(list_names(SECRETS, &tenants, err));
    for (size_t i = 0; i < tenants.count; i++) {
        _free_ char *folder = xasprintf(SECRETS "/%s", tenants.items[i]);
        _strv_ Strv names = {};
        TRY(list_names(folder, &names, err));
        for (size_t j = 0; j < names.count; j++)
            strv_addf(ret, "%s/%s", folder, names.items[j]);
    }
    return 0;
}
