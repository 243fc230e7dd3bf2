#include "vault/node_vault.h"

#include "base/alloc.h"
#include "protocol/uplink.h"
#include "vault/grants.h"

#define ISSUER_RENEWAL (1 * DAY)
#define RETRY_TIME (10 * SEC)

static struct {
    Lock renewing;
    usec_t renewal_time;
    json_t *authority; /* {"pem"} of the CA that guests trust */
    json_t *values;    /* the last of each dynamic secret, with "valid_until", for when no other can be had */
} state;

/* The gateway CA of a home that was imported may be unable to delegate. The Vault's `ca` then stays empty. */
static int renew_issuer(Vault *vault, Error *err) {
    _key_pair_ KeyPair issuer = {key_generate()};
    _buf_ Buf public_key = {};
    json_auto_t *reply = NULL;
    public_key_append(&public_key, issuer.key);
    TRY(uplink_ask("vault.delegate", json_pack("{ss}", "key", buf_cstr(&public_key)), &reply, err));
    issuer.certificate = tls_parse_certificate(str_from(json_text(reply, "certificate")));
    key_pair_free(&vault->ca);
    vault->ca = (KeyPair){TAKE(issuer.key), TAKE(issuer.certificate)};
    return 0;
}

/* One fiber renews it, and the others carry on with the one that they have. */
static void keep_issuer_fresh(Vault *vault) {
    if (clock_wall() < state.renewal_time || (state.renewing.holders > 0 && vault->ca.key))
        return;
    _locked_ Lock *held = lock_hold(&state.renewing);
    if (clock_wall() >= state.renewal_time)
        state.renewal_time = clock_wall() + (renew_issuer(vault, NULL) < 0 ? RETRY_TIME : ISSUER_RENEWAL);
}

/* A sandbox with no secrets needs nothing of the control servers. */
static int list_secrets(Vault *vault, const char *sandbox, const char *tenant, const Strv *names,
                        json_t **ret, Error *err) {
    keep_issuer_fresh(vault);
    if (names->count > 0)
        return uplink_ask("vault.secrets",
                          json_pack("{ss, so}", "sandbox", sandbox, "names", json_from_strv(names)), ret,
                          err);
    *ret = json_pack("{s[], ss}", "secrets", "jar_key", "");
    return 0;
}

static json_t *about(const char *sandbox, SecretId id) {
    return json_pack("{ss, ss}", "sandbox", sandbox, "name", id.name);
}

static void drop_expired_values(void) {
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(state.values, next, key,
                             value) if (json_u64(value, "valid_until") <= clock_now())
        json_object_del(state.values, key);
}

static int get_value(Vault *vault, const char *sandbox, SecretId id, json_t **ret, Error *err) {
    _free_ char *key = xasprintf("%s/%s", id.tenant, id.name);
    json_auto_t *value = NULL, *values = json_incref(state.values = state.values ?: json_object());
    usec_t asked = clock_now();
    int r = uplink_ask("vault.value", about(sandbox, id), &value, err);
    drop_expired_values();
    if (r == ERR_UNAVAILABLE && (value = json_copy(json_object_get(state.values, key)))) {
        usec_t left = json_u64(value, "valid_until") - MIN(json_u64(value, "valid_until"), clock_now());
        json_object_set_new(value, "fresh_for", json_integer((json_int_t)MIN(left, RETRY_TIME)));
    } else {
        /* If the secrets have changed meanwhile, `values` is no longer in use. */
        TRY(r);
        json_object_set_new(value, "valid_until",
                            json_integer((json_int_t)asked + (json_int_t)json_u64(value, "valid_for")));
        json_object_set(values, key, value);
    }
    *ret = TAKE(value);
    return 0;
}

static void note_use(const char *sandbox, SecretId id) {
    uplink_ask("vault.used", about(sandbox, id), NULL, NULL);
}

/* An SSH key never comes to a node. */
static int sign(Vault *vault, const char *sandbox, SecretId id, const json_t *request, json_t **ret,
                Error *err) {
    json_t *body = about(sandbox, id);
    json_object_set(body, "sign_in", (json_t *)request);
    return uplink_ask("vault.sign", body, ret, err);
}

static int issue(Vault *vault, const Host *host, Buf *pem, Error *err) {
    keep_issuer_fresh(vault);
    if (vault->ca.certificate) {
        TRY(ca_issue(&vault->ca, host, pem, err));
        ca_export(&vault->ca, pem);
        return 0;
    }
    json_auto_t *reply = NULL;
    TRY(uplink_ask("vault.certificate", json_pack("{ss}", "host", host->name), &reply, err));
    buf_append(pem, str_from(json_text(reply, "pem")));
    return 0;
}

const SecretSource fleet_source = {list_secrets, get_value, note_use, sign, issue};

static int export_ca(void *context, Message *request, Message *reply, Error *err) {
    if (!state.authority) {
        json_auto_t *authority = NULL;
        TRY(uplink_ask("vault.authority", NULL, &authority, err));
        state.authority = state.authority ?: TAKE(authority);
    }
    reply->body = json_incref(state.authority);
    return 0;
}

static int derive_save_key(void *context, Message *request, Message *reply, Error *err) {
    return uplink_ask("vault.save_key", json_incref(request->body), &reply->body, err);
}

/* With no name, any secret may have changed. */
static int announce(void *context, Message *request, Message *reply, Error *err) {
    const char *name = json_text(request->body, "name");
    json_decref(TAKE(state.values));
    grants_announce(context, *name ? (SecretId){json_text(request->body, "tenant"), name} : (SecretId){});
    return 0;
}

static int refuse(void *context, Message *request, Message *reply, Error *err) {
    return fail(err, -EOPNOTSUPP,
                "a node has no secrets or master key of its own; ask the fleet's control server");
}

const RpcMethod node_vault_methods[] = {
    {"authority", export_ca},      {"grant", grants_open}, {"grant.change", grants_change},
    {"save.key", derive_save_key}, {"announce", announce}, {"secret.describe", refuse},
    {"secret.list", refuse},       {"key.rotate", refuse}, {},
};
