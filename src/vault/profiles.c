#include "vault/profiles.h"

#include "policy/policy.h"
#include "protocol/cookie_jar_file.h"
#include "secret/secret.h"
#include "vault/secret_request.h"
#include "vault/tenant_keys.h"

enum {
    MAX_PROFILE = 128 * KIB
};

/* The server chooses the salt for a save's key, but only as text. This salt has a NUL, so the server can
 * never ask for this key. */
int jar_key_derive(Vault *vault, const char *tenant, Buf *out, Error *err) {
    return tenant_key_derive(&vault->key, tenant, STR("\0cookies"), true, out, err);
}

/* Lists the versions of the sandbox's current secrets. Only their cookies are saved, so that a profile
 * cannot bring back a revoked session. */
static int list_cookie_owners(const Vault *vault, const char *tenant, const json_t *request, Strv *out,
                              Error *err) {
    _strv_ Strv names = {};
    TRY(json_to_strv(json_object_get(request, "secrets"), "secrets", POLICY_MAX_RULES, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        _secret_ Secret secret = {};
        if (secret_load(&vault->key, (SecretId){tenant, names.items[i]}, &secret, NULL) == 0 &&
            clock_wall() < secret_expiry(secret.public))
            STRV_ADD(out, json_text(secret.public, "version"));
    }
    return 0;
}

static json_t *list_sites(const json_t *cookies) {
    _strv_ Strv sites = {};
    for (size_t i = 0; i < json_array_size(cookies); i++) {
        const json_t *cookie = json_array_get(cookies, i);
        int port = (int)json_integer_value(json_object_get(cookie, "port"));
        _buf_ Buf site = {};
        buf_append(&site, str_from(json_text(cookie, "host")));
        if (port != 443)
            buf_printf(&site, ":%d", port);
        buf_append(&site, STR("=cookies"));
        if (!strv_contains(&sites, buf_cstr(&site)))
            STRV_ADD(&sites, buf_cstr(&site));
    }
    return json_from_strv(&sites);
}

static int check_name(const Vault *vault, SecretId id, Error *err) {
    _secret_ Secret former = {};
    TRY(secret_or_profile_name_check(id.name, err));
    if (secret_load(&vault->key, id, &former, NULL) == 0 && !secret_is_profile(&former))
        return fail(err, -EEXIST, "%s is a secret's name; give the profile another", id.name);
    return 0;
}

int profile_from_jar(Vault *vault, SecretId id, const json_t *request, int file, Secret *profile,
                     Error *err) {
    _buf_ Buf key = {};
    _strv_ Strv owners = {};
    _jar_ Jar jar = {};
    TRY(jar_key_derive(vault, id.tenant, &key, err));
    TRY(check_name(vault, id, err));
    TRY(jar_file_read(file, (const uint8_t *)buf_str(&key).ptr, &jar, err));
    TRY(list_cookie_owners(vault, id.tenant, request, &owners, err));

    json_auto_t *content = json_pack("{so}", "cookies", jar_export(&jar, &owners, clock_wall()));
    json_auto_t *sites = list_sites(json_object_get(content, "cookies"));
    json_append(&profile->private, content);
    if (json_array_size(sites) == 0)
        return fail(
            err, -EINVAL,
            "the gateway holds no cookies for that sandbox; sign in there with a `login:` secret first");
    if (buf_len(&profile->private) > MAX_PROFILE || json_array_size(sites) > SECRET_MAX_DESTINATIONS)
        return fail(err, -EINVAL,
                    "the cookies exceed 128 KiB or %d hosts; sign in to fewer sites for one profile",
                    SECRET_MAX_DESTINATIONS);

    _cleanup_(destinations_free) Destinations checked = {};
    TRY(destinations_parse(sites, &checked, err));
    TRY(secret_init(id.name, request, profile, err));
    return json_object_update_new(profile->public, json_pack("{sO, sb}", "to", sites, "profile", true));
}
