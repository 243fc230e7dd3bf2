#include "vault/vault.h"

#include "base/alloc.h"
#include "base/fs.h"
#include "base/log.h"
#include "policy/policy.h"
#include "vault/authority.h"
#include "vault/secrets.h"
#include "wire/role.h"
#include "wire/rpc.h"

#define PUSH_TIMEOUT (30 * SEC)

/* Each gateway gets 50 certificates a second, after a burst of 250. */
#define CERTIFICATE_COST (20 * MSEC)
#define CERTIFICATE_BURST (5 * SEC)

enum {
    MAX_SERVERS = 8
};

typedef struct Grant Grant;

typedef struct {
    MasterKey key;
    Authority authority;
    FiberGroup fibers;
    LIST_HEAD(, Grant) grants;
    bool writing;
    Cond written;
} Vault;

struct Grant {
    Vault *vault;
    int fd;
    Rpc *gateway;
    char *tenant;
    Strv names;
    bool stale; /* the gateway lacks the latest secrets */
    Cond changed;
    usec_t spent_until;
    LIST_ENTRY(Grant) link;
};

static int issue_certificate(void *context, Message *request, Message *reply, Error *err) {
    Grant *grant = context;
    Host host;
    TRY(host_parse(str_from(json_text(request->body, "host")), &host, err));

    usec_t now = clock_now();
    grant->spent_until = MAX(grant->spent_until, now) + CERTIFICATE_COST;
    TRY(fiber_sleep(grant->spent_until - MIN(grant->spent_until, now + CERTIFICATE_BURST)));

    _buf_ Buf pem = {};
    TRY(authority_issue(&grant->vault->authority, &host, &pem, err));
    reply->body = json_pack("{ss}", "pem", buf_cstr(&pem));
    return 0;
}

static const RpcProtocol gateway_protocol = {
    .peer = "the gateway",
    .methods = (const RpcMethod[]){{"certificate", issue_certificate}, {}},
    .limit = MESSAGE_SMALL,
};

static json_t *granted_secrets(const Grant *grant) {
    json_t *list = json_array();
    for (size_t i = 0; i < grant->names.count; i++) {
        json_t *secret;
        _buf_ Buf value = {};
        Error err;
        int r = secret_load(&grant->vault->key, (SecretId){grant->tenant, grant->names.items[i]}, &secret,
                            &value, &err);
        if (r < 0 && r != -ENOENT)
            log_line("%s", err.message);
        if (r < 0)
            continue;
        json_object_set_new(secret, "value", json_string(buf_cstr(&value)));
        json_array_append_new(list, secret);
    }
    return list;
}

/* A gateway that does not take an update loses its grant, and with it every value that it holds. */
static void push_secrets(void *argument) {
    Grant *grant = argument;
    for (int r = 0; r >= 0;) {
        if (!grant->stale) {
            r = cond_wait(&grant->changed, NEVER);
            continue;
        }
        grant->stale = false;
        r = rpc_call(grant->gateway, "secrets",
                     &(Message){.body = json_pack("{so}", "secrets", granted_secrets(grant))}, NULL,
                     PUSH_TIMEOUT, NULL);
    }
    shutdown(grant->fd, SHUT_RDWR);
}

static void serve_grant(void *argument) {
    _free_ Grant *grant = argument;
    FiberGroup pusher = {};
    LIST_INSERT_HEAD(&grant->vault->grants, grant, link);
    grant->gateway = rpc_new(grant->fd, &gateway_protocol, grant);
    fiber_spawn(&pusher, push_secrets, grant);
    rpc_wait_closed(grant->gateway);

    fiber_group_stop(&pusher);
    rpc_free(grant->gateway);
    LIST_REMOVE(grant, link);
    free(grant->tenant);
    strv_free(&grant->names);
}

static int grant_secrets(void *context, Message *request, Message *reply, Error *err) {
    Vault *vault = context;
    _strv_ Strv names = {};
    TRY(json_to_strv(json_object_get(request->body, "secrets"), "secrets", POLICY_MAX_SECRETS, &names, err));
    int fd = TRY(message_take_fd(request, 0));

    Grant *grant = NEW(Grant);
    *grant = (Grant){.vault = vault,
                     .fd = fd,
                     .tenant = xstrdup(json_text(request->body, "tenant")),
                     .names = names,
                     .stale = true};
    names = (Strv){};
    fiber_spawn(&vault->fibers, serve_grant, grant);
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
    Grant *grant;
    LIST_FOREACH(grant, &vault->grants, link) {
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
