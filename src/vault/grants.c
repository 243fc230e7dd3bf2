#include "vault/grants.h"

#include "async/rate_limit.h"
#include "base/alloc.h"
#include "policy/policy.h"
#include "protocol/rpc.h"

#define PUSH_TIMEOUT (30 * SEC)
#define CERTIFICATE_RATE RATE_LIMIT(50, 250)
#define SIGNATURE_RATE RATE_LIMIT(50, 250)
#define CALL_RATE RATE_LIMIT(1000, 1000)

typedef struct {
    GrantLink link; /* must be first */
    Vault *vault;
    Rpc *gateway;
    char *tenant;
    Strv names;
    bool is_stale, is_pushing; /* the gateway lacks the latest secrets */
    Cond went_stale;
    RateLimit certificates, signatures, calls;
    Lock signing; /* one at a time, so that no gateway can take all the threads */
} Grant;

static int issue_certificate(void *context, Message *request, Message *reply, Error *err) {
    Grant *grant = context;
    Host host;
    TRY(host_parse(str_from(json_text(request->body, "host")), &host, err));
    TRY(rate_limit_wait(&grant->certificates));

    _buf_ Buf pem = {};
    TRY(grant->vault->source->issue(grant->vault, &host, &pem, err));
    reply->body = json_pack("{ss}", "pem", buf_cstr(&pem));
    return 0;
}

static int find_granted(Grant *grant, const Message *request, SecretId *ret, Error *err) {
    *ret = (SecretId){grant->tenant, json_text(request->body, "name")};
    TRY(rate_limit_wait(&grant->calls));
    return strv_contains(&grant->names, ret->name)
               ? 0
               : fail(err, -EACCES, "the sandbox's policy does not name it");
}

static int give_value(void *context, Message *request, Message *reply, Error *err) {
    Grant *grant = context;
    SecretId id;
    TRY(find_granted(grant, request, &id, err));
    return grant->vault->source->value(grant->vault, grant->link.sandbox, id, &reply->body, err);
}

static int note_use(void *context, Message *request, Message *reply, Error *err) {
    Grant *grant = context;
    SecretId id;
    TRY(find_granted(grant, request, &id, err));
    grant->vault->source->note_use(grant->link.sandbox, id);
    return 0;
}

static int sign(void *context, Message *request, Message *reply, Error *err) {
    Grant *grant = context;
    SecretId id;
    TRY(rate_limit_wait(&grant->signatures));
    TRY(lock_acquire(&grant->signing, NEVER));
    _locked_ Lock *held = &grant->signing;
    TRY(find_granted(grant, request, &id, err));
    return grant->vault->source->sign(grant->vault, grant->link.sandbox, id, request->body, &reply->body,
                                      err);
}

static const RpcProtocol gateway_protocol = {
    .peer = "the gateway",
    .methods = (const RpcMethod[]){{"certificate", issue_certificate},
                                   {"value", give_value},
                                   {"used", note_use},
                                   {"sign", sign},
                                   {}},
    .limit = MESSAGE_SMALL,
    .is_gateway = true,
};

/* The names are copied, as the server may replace them while this yields. */
static int send_secrets(Grant *grant, Error *err) {
    _message_ Message message = {};
    _strv_ Strv names = {};
    FOR_EACH_OF(name, grant->names.items, grant->names.count)
        STRV_ADD(&names, *name);
    TRY(grant->vault->source->list(grant->vault, grant->link.sandbox, grant->tenant, &names, &message.body,
                                   err));
    return rpc_call(grant->gateway, "secrets", &message, NULL, PUSH_TIMEOUT, err);
}

/* A gateway that does not accept an update loses its grant, and from then on injects no secret. */
static void push_secrets(void *argument) {
    Grant *grant = argument;
    for (int r = 0; r >= 0;) {
        grant->is_pushing = grant->is_stale;
        grant->is_stale = false;
        cond_broadcast(&grant->vault->changed);
        r = grant->is_pushing ? send_secrets(grant, &(Error){}) : cond_wait(&grant->went_stale, NEVER);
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
    cond_broadcast(&grant->vault->changed);
    rpc_free(grant->gateway);
    free(grant->tenant);
    strv_free(&grant->names);
}

static void mark_stale(Grant *grant) {
    grant->is_stale = true;
    cond_broadcast(&grant->went_stale);
}

static int take_names(Grant *grant, const Message *request, Error *err) {
    strv_free(&grant->names);
    mark_stale(grant);
    return json_to_strv(json_object_get(request->body, "secrets"), "secrets", POLICY_MAX_RULES, &grant->names,
                        err);
}

int grants_open(void *context, Message *request, Message *reply, Error *err) {
    Vault *vault = context;
    _free_ Grant *unused = NEW(Grant);
    *unused = (Grant){
        .vault = vault, .certificates = CERTIFICATE_RATE, .signatures = SIGNATURE_RATE, .calls = CALL_RATE};
    TRY(grant_open(&vault->grants, &unused->link, request));

    Grant *grant = TAKE(unused);
    grant->tenant = xstrdup(json_text(request->body, "tenant"));
    fiber_spawn(&vault->fibers, serve_grant, grant);
    return take_names(grant, request, err);
}

static bool is_behind(const GrantLink *link) {
    return ((const Grant *)link)->is_stale || ((const Grant *)link)->is_pushing;
}

int grants_change(void *context, Message *request, Message *reply, Error *err) {
    Vault *vault = context;
    GrantLink *link;
    TRY(grant_find(&vault->grants, request, &link, err));
    TRY(take_names((Grant *)link, request, err));
    while (is_behind(link)) {
        TRY(cond_wait(&vault->changed, NEVER));
        TRY(grant_find(&vault->grants, request, &link, err));
    }
    return 0;
}

static bool has_secret(const GrantLink *link, SecretId id) {
    const Grant *grant = (const Grant *)link;
    return !id.tenant ? grant->names.count > 0
                      : streq(grant->tenant, id.tenant) && strv_contains(&grant->names, id.name);
}

static bool is_any_behind(const Vault *vault, SecretId id) {
    const GrantLink *link;
    LIST_FOREACH(link, &vault->grants, link)
        if (is_behind(link) && has_secret(link, id))
            return true;
    return false;
}

void grants_announce(Vault *vault, SecretId id) {
    GrantLink *link;
    LIST_FOREACH(link, &vault->grants, link)
        if (has_secret(link, id))
            mark_stale((Grant *)link);
    for (usec_t deadline = after(2 * PUSH_TIMEOUT);
         is_any_behind(vault, id) && cond_wait(&vault->changed, deadline) == 0;) {
    }
}
