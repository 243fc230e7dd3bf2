#include "vault/vault.h"

#include "base/alloc.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/pace.h"
#include "policy/policy.h"
#include "vault/authority.h"
#include "vault/secrets.h"
#include "wire/grant.h"
#include "wire/role.h"
#include "wire/rpc.h"

#define PUSH_TIMEOUT (30 * SEC)

#define CERTIFICATE_PACE PACE(50, 250)

enum {
    MAX_SERVERS = 8
};

typedef struct {
    MasterKey key;
    Authority authority;
    FiberGroup fibers;
    Grants grants;
    bool writing;
    Cond written;
} Vault;

typedef struct {
    GrantLink link; /* first */
    Vault *vault;
    Rpc *gateway;
    char *tenant;
    Strv names;
    bool stale; /* the gateway lacks the latest secrets */
    Cond changed;
    Pace certificates;
} Grant;

static int issue_certificate(void *context, Message *request, Message *reply, Error *err) {
    Grant *grant = context;
    Host host;
    TRY(host_parse(str_from(json_text(request->body, "host")), &host, err));
    TRY(pace_wait(&grant->certificates));

    _buf_ Buf pem = {};
    TRY(authority_issue(&grant->vault->authority, &host, &pem, err));
    reply->body = json_pack("{ss}", "pem", buf_cstr(&pem));
    return 0;
}

static const RpcProtocol gateway_protocol = {
    .peer = "the gateway",
    .methods = (const RpcMethod[]){{"certificate", issue_certificate}, {}},
    .limit = MESSAGE_SMALL,
    .is_gateway = true,
};

/* A secret that has been removed is left out. One that cannot be read is not, or its requests would go bare.
 */
static int send_secrets(Grant *grant, Error *err) {
    json_auto_t *list = json_array();
    for (size_t i = 0; i < grant->names.count; i++) {
        json_t *secret;
        _buf_ Buf value = {};
        int r = secret_load(&grant->vault->key, (SecretId){grant->tenant, grant->names.items[i]}, &secret,
                            &value, err);
        if (r == -ENOENT)
            continue;
        if (r < 0)
            log_line("%s", err->message);
        TRY(r);
        json_object_set_new(secret, "value", json_string(buf_cstr(&value)));
        json_array_append_new(list, secret);
    }
    return rpc_call(grant->gateway, "secrets", &(Message){.body = json_pack("{sO}", "secrets", list)}, NULL,
                    PUSH_TIMEOUT, err);
}

/* A gateway that does not take an update loses its grant, and with it every value that it holds. */
static void push_secrets(void *argument) {
    Grant *grant = argument;
    for (int r = 0; r >= 0;) {
        bool stale = grant->stale;
        grant->stale = false;
        r = stale ? send_secrets(grant, &(Error){}) : cond_wait(&grant->changed, NEVER);
    }
    shutdown(grant->link.fd, SHUT_RDWR);
}

static void serve_grant(void *argument) {
    _free_ Grant *grant = argument;
    FiberGroup pusher = {};
    grant->gateway = rpc_new(grant->link.fd, &gateway_protocol, grant);
    fiber_spawn(&pusher, push_secrets, grant);
    rpc_wait_closed(grant->gateway);

    fiber_group_stop(&pusher);
    grant_close(&grant->link);
    rpc_free(grant->gateway);
    free(grant->tenant);
    strv_free(&grant->names);
}

static int grant_secrets(void *context, Message *request, Message *reply, Error *err) {
    Vault *vault = context;
    _strv_ Strv names = {};
    TRY(json_to_strv(json_object_get(request->body, "secrets"), "secrets", POLICY_MAX_SECRETS, &names, err));

    _free_ Grant *grant = NEW(Grant);
    *grant = (Grant){.vault = vault, .stale = true, .certificates = CERTIFICATE_PACE};
    TRY(grant_open(&vault->grants, &grant->link, request));
    grant->tenant = xstrdup(json_text(request->body, "tenant"));
    strv_extend(&grant->names, (const char *const *)names.items);
    fiber_spawn(&vault->fibers, serve_grant, TAKE(grant));
    return 0;
}

static SecretId id_in(const Message *request) {
    return (SecretId){json_text(request->body, "tenant"), json_text(request->body, "name")};
}

/* Changes are written on another thread, so they take turns. */
static int begin_change(Vault *vault) {
    while (vault->writing)
        TRY(cond_wait(&vault->written, NEVER));
    vault->writing = true;
    return 0;
}

static int end_change(Vault *vault, SecretId id, int result) {
    vault->writing = false;
    cond_broadcast(&vault->written);
    GrantLink *link;
    LIST_FOREACH(link, &vault->grants, link) {
        Grant *grant = (Grant *)link;
        if (streq(grant->tenant, id.tenant) && strv_contains(&grant->names, id.name)) {
            grant->stale = true;
            cond_broadcast(&grant->changed);
        }
    }
    return result;
}

static int set_secret(void *context, Message *request, Message *reply, Error *err) {
    Vault *vault = context;
    TRY(begin_change(vault));
    int r = secret_store(&vault->key, id_in(request), json_object_get(request->body, "to"),
                         str_from(json_text(request->body, "value")), &reply->body, err);
    return end_change(vault, id_in(request), r);
}

static int remove_secret(void *context, Message *request, Message *reply, Error *err) {
    TRY(begin_change(context));
    return end_change(context, id_in(request), secret_remove(id_in(request), err));
}

static int describe_secret(void *context, Message *request, Message *reply, Error *err) {
    _buf_ Buf value = {};
    return secret_load(&((Vault *)context)->key, id_in(request), &reply->body, &value, err);
}

static int list_secrets(void *context, Message *request, Message *reply, Error *err) {
    json_t *list;
    TRY(secret_list(&((Vault *)context)->key, id_in(request).tenant, &list, err));
    reply->body = json_pack("{so}", "secrets", list);
    return 0;
}

static int export_authority(void *context, Message *request, Message *reply, Error *err) {
    _buf_ Buf pem = {};
    authority_export(&((Vault *)context)->authority, &pem);
    reply->body = json_pack("{ss}", "pem", buf_cstr(&pem));
    return 0;
}

static void serve_server(void *vault, int fd) {
    static const RpcMethod methods[] = {
        {"secret.set", set_secret},
        {"secret.remove", remove_secret},
        {"secret.describe", describe_secret},
        {"secret.list", list_secrets},
        {"authority", export_authority},
        {"grant", grant_secrets},
        {},
    };
    rpc_serve(fd, &(RpcProtocol){"the server", methods, MESSAGE_LARGE}, vault);
}

int vault_main(Error *err) {
    Vault vault = {};
    _group_ FiberGroup servers = {};
    TRY(master_key_load(!path_exists(AUTHORITY_FILE), &vault.key, err));
    TRY(authority_load(&vault.key, &vault.authority, err));
    role_ready();
    return socket_serve(ROLE_FD_LISTENER, &servers, MAX_SERVERS, serve_server, &vault);
}
