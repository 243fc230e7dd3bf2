/* Start-up, and the calls that the vault answers for the server. grants.c answers the gateways. */
#include "vault/main.h"

#include <signal.h>

#include "base/fd.h"
#include "base/memfd.h"
#include "base/signals.h"
#include "config/membership.h"
#include "crypto/primitives.h"
#include "protocol/rpc.h"
#include "protocol/startup.h"
#include "vault/dynamic_secrets.h"
#include "vault/fleet_calls.h"
#include "vault/grants.h"
#include "vault/master_key.h"
#include "vault/node_vault.h"
#include "vault/own_source.h"
#include "vault/profiles.h"
#include "vault/secret_request.h"
#include "vault/tenant_keys.h"

#define DRAIN_TIMEOUT (1 * MINUTE)

enum {
    MAX_SERVERS = 8
};

static SecretId id_in(const Message *request) {
    return (SecretId){json_text(request->body, "tenant"), json_text(request->body, "name")};
}

static int replace_file(Vault *vault, SecretId id, const Secret *successor, Secret *former, Error *err) {
    _vault_locked_ bool held = TRY(vault_lock(err));
    secret_load(&vault->key, id, former, NULL);
    return successor->public ? secret_store(&vault->key, id, successor, err) : secret_remove(id, err);
}

/* Stores `successor`, or removes the secret if that is empty. Returns once the gateways know. */
static int replace(Vault *vault, SecretId id, const Secret *successor, Error *err) {
    _secret_ Secret former = {};
    TRY(replace_file(vault, id, successor, &former, err));
    dynamic_secret_forget(vault, &former);
    grants_announce(vault, id);
    dynamic_secret_remove_source(&former, successor);
    return 0;
}

static int set_secret(void *context, Message *request, Message *reply, Error *err) {
    _secret_ Secret secret = {};
    json_auto_t *warnings = json_array(), *tried = NULL;
    SecretId id = id_in(request);
    TRY(secret_from_request(id.name, json_object_get(request->body, "secret"),
                            json_object_get(request->body, SECRET_ANNOTATIONS), &secret, warnings, err));
    TRY(replace(context, id, &secret, err));
    if (json_object_get(secret.public, "source") && dynamic_secret_get(context, id, &tried, err) < 0)
        json_array_append_new(
            warnings,
            json_sprintf("the secret is stored, but its value cannot be fetched now: %s", err->message));
    reply->body = secret_describe(id, &secret);
    return json_object_set(reply->body, "warnings", warnings);
}

static int bind_stored(Vault *vault, SecretId id, const json_t *body, Error *err) {
    _secret_ Secret secret = {};
    _vault_locked_ bool held = TRY(vault_lock(err));
    TRY(secret_load(&vault->key, id, &secret, err));
    TRY(secret_bind(&secret, json_object_get(body, "to"), json_text(body, "key"), err));
    return secret_store(&vault->key, id, &secret, err);
}

static int bind_secret(void *context, Message *request, Message *reply, Error *err) {
    TRY(bind_stored(context, id_in(request), request->body, err));
    grants_announce(context, id_in(request));
    return 0;
}

static int save_profile(void *context, Message *request, Message *reply, Error *err) {
    _secret_ Secret profile = {};
    _close_ int jar = TRY(message_take_fd(request, 0));
    TRY(profile_from_jar(context, id_in(request), request->body, jar, &profile, err));
    TRY(replace(context, id_in(request), &profile, err));
    reply->body = secret_describe(id_in(request), &profile);
    return 0;
}

static int remove_secret(void *context, Message *request, Message *reply, Error *err) {
    return replace(context, id_in(request), &(Secret){}, err);
}

static int describe_secret(void *context, Message *request, Message *reply, Error *err) {
    _secret_ Secret secret = {};
    TRY(secret_load(&((Vault *)context)->key, id_in(request), &secret, err));
    reply->body = secret_describe(id_in(request), &secret);
    return 0;
}

static int list_secrets(void *context, Message *request, Message *reply, Error *err) {
    json_t *list;
    TRY(secrets_describe_page(&((Vault *)context)->key, id_in(request), &list, err));
    reply->body = json_pack("{so}", "secrets", list);
    return 0;
}

static int export_ca(void *context, Message *request, Message *reply, Error *err) {
    _buf_ Buf pem = {};
    ca_export(&((Vault *)context)->ca, &pem);
    reply->body = json_pack("{ss}", "pem", buf_cstr(&pem));
    return 0;
}

static int rotate_key(void *context, Message *request, Message *reply, Error *err) {
    Vault *vault = context;
    if (vault_is_shared())
        return fail(err, -EINVAL,
                    "a fleet's master key comes from each control server's file; docs/operations/fleet.md "
                    "says how to "
                    "change it");
    if (vault->key_is_given)
        return fail(err, -EINVAL,
                    "the master key comes from the operator's file; put a new key on its first line, restart "
                    "the server, and then remove the old line");
    _vault_locked_ bool held = TRY(vault_lock(err));
    return master_key_rotate(&vault->key, err);
}

static int derive_save_key(void *context, Message *request, Message *reply, Error *err) {
    Vault *vault = context;
    _buf_ Buf key = {}, text = {};
    TRY(tenant_key_derive(&vault->key, id_in(request).tenant, str_from(json_text(request->body, "salt")),
                          json_is_true(json_object_get(request->body, "create")), &key, err));
    base64_encode(&text, buf_str(&key));
    reply->body = json_pack("{ss}", "key", buf_cstr(&text));
    return 0;
}

static void serve_server(void *vault, int fd) {
    static const RpcMethod methods[] = {
        {"secret.set", set_secret},
        {"secret.bind", bind_secret},
        {"secret.remove", remove_secret},
        {"secret.describe", describe_secret},
        {"secret.list", list_secrets},
        {"profile.save", save_profile},
        {"authority", export_ca},
        {"key.rotate", rotate_key},
        {"grant", grants_open},
        {"grant.change", grants_change},
        {"save.key", derive_save_key},
        {"fleet.machine", fleet_certify_machine},
        {"fleet.api", fleet_certify_api},
        {"fleet.delegate", fleet_delegate},
        {"fleet.secrets", fleet_list_secrets},
        {"fleet.value", fleet_get_value},
        {"fleet.used", fleet_note_use},
        {"fleet.sign", fleet_sign},
        {"fleet.leaf", fleet_issue_leaf},
        {},
    };
    bool is_node = ((Vault *)vault)->source == &fleet_source;
    rpc_serve(fd, &(RpcProtocol){"the server", is_node ? node_vault_methods : methods, MESSAGE_LARGE}, vault);
}

static int load_keys(Vault *vault, Error *err) {
    _cleanup_(mapping_free) Str given = {};
    TRY(memfd_map(STARTUP_FD_KEYS, &given));
    vault->key_is_given = given.len > 0;
    TRY(master_key_load(given, &vault->key, err));
    TRY(ca_load(&vault->key, &vault->ca, err));
    return vault_is_shared() ? fleet_ca_load(&vault->key, &vault->fleet_ca, err) : 0;
}

static void accept_servers(void *vault) {
    _group_ FiberGroup servers = {};
    socket_serve(STARTUP_FD_LISTENER, &servers, MAX_SERVERS, serve_server, vault);
}

int vault_main(Error *err) {
    static Vault vault;
    _close_ int signals = TRY(SIGNALS_OPEN(SIGTERM));
    vault.source = home_is_node() ? &fleet_source : &own_source;
    TRY(vault.source == &own_source ? load_keys(&vault, err) : 0);
    startup_ready();
    fiber_spawn(&vault.fibers, accept_servers, &vault);
    TRY(fd_wait(signals, POLLIN, NEVER));
    dynamic_secrets_drain(&vault, after(DRAIN_TIMEOUT));
    return 0;
}
