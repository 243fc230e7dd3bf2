#include "vault/own_source.h"

#include "base/log.h"
#include "crypto/primitives.h"
#include "secret/secret.h"
#include "vault/dynamic_secrets.h"
#include "vault/profiles.h"
#include "vault/ssh_signing.h"

static bool keeps_cookies(const Secret *secret) {
    _cleanup_(destinations_free) Destinations destinations = {};
    destinations_parse(json_object_get(secret->public, "to"), &destinations, NULL);
    FOR_EACH_OF(destination, destinations.items, destinations.count)
        if (destination->form == FORM_LOGIN || destination->form == FORM_PROFILE)
            return true;
    return false;
}

/* A removed secret is left out. One that cannot be read is an error, or its requests would be sent without
 * it. */
static int list_secrets(Vault *vault, const char *sandbox, const char *tenant, const Strv *names,
                        json_t **ret, Error *err) {
    static const char *const needed[] = {"name",    "version", "to",         "keep",
                                         "expires", "tls",     "public_key", "host_keys"};
    json_auto_t *list = json_array();
    bool needs_jar = false, needs_host_key = false;
    for (size_t i = 0; i < names->count; i++) {
        _secret_ Secret secret = {};
        int r = secret_load(&vault->key, (SecretId){tenant, names->items[i]}, &secret, err);
        if (r == -ENOENT || (r == 0 && secret_is_unbound(&secret)))
            continue;
        if (r < 0)
            log_line("%s", err->message);
        TRY(r);
        bool is_sent = secret_is_static(&secret) && !secret_is_ssh_key(&secret);
        json_t *item = json_pack("{ss*}", "value", is_sent ? buf_cstr(&secret.private) : NULL);
        FOR_EACH(key, needed)
            json_object_set(item, *key, json_object_get(secret.public, *key));
        json_array_append_new(list, item);
        needs_jar = needs_jar || keeps_cookies(&secret);
        needs_host_key |= secret_is_ssh_key(&secret);
    }

    _buf_ Buf key = {}, text = {}, host_key = {};
    TRY(needs_host_key ? ssh_gateway_key_derive(vault, tenant, &host_key, err) : 0);
    TRY(needs_jar ? jar_key_derive(vault, tenant, &key, err) : 0);
    base64_encode(&text, buf_str(&key));
    *ret = json_pack("{sO, ss, ss*}", "secrets", list, "jar_key", buf_cstr(&text), "ssh_host_key",
                     needs_host_key ? buf_cstr(&host_key) : NULL);
    return 0;
}

static int get_value(Vault *vault, const char *sandbox, SecretId id, json_t **ret, Error *err) {
    return dynamic_secret_get(vault, id, ret, err);
}

static void note_use(const char *sandbox, SecretId id) {
    secret_note_use(id);
}

static int sign(Vault *vault, const char *sandbox, SecretId id, const json_t *request, json_t **ret,
                Error *err) {
    _secret_ Secret secret = {};
    TRY(secret_load(&vault->key, id, &secret, err));
    return ssh_sign_for_gateway(&secret, request, ret, err);
}

static int issue(Vault *vault, const Host *host, Buf *pem, Error *err) {
    return ca_issue(&vault->ca, host, pem, err);
}

const SecretSource own_source = {list_secrets, get_value, note_use, sign, issue};
