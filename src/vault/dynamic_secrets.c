#include "vault/dynamic_secrets.h"

#include "base/alloc.h"
#include "base/log.h"
#include "protocol/rpc.h"
#include "vault/oauth.h"
#include "vault/secret_request.h"

#define ERRAND_TIMEOUT (2 * MINUTE)
#define MAX_MARGIN (5 * MINUTE)
#define RETRY_PAUSE (1 * SEC)

enum {
    MAX_ERRANDS = 32,
    MAX_ERRANDS_OF_TENANT = 8,
};

typedef struct Value {
    Vault *vault;
    char *tenant;
    Secret secret;
    bool is_unsaved; /* its refresh token is newer than the stored one */
    bool is_forgotten, is_fetching, is_on_errand;
    unsigned users;

    Buf text;
    usec_t fresh_until; /* then it is fetched again */
    usec_t valid_until; /* until then it serves if that fails */
    int result;
    Error trouble;
    LIST_ENTRY(Value) link;
} Value;

static SecretId id_of(const Value *value) {
    return (SecretId){value->tenant, json_text(value->secret.public, "name")};
}

static void value_release(Value *value) {
    if (--value->users > 0 || !value->is_forgotten)
        return;
    LIST_REMOVE(value, link);
    secret_free(&value->secret);
    buf_free(&value->text);
    free(value->tenant);
    free(value);
}
DEFINE_CLEANUP(Value *, value_release)

static bool has_room_for_errand(const Value *value) {
    size_t all = 0, of_tenant = 0;
    const Value *other;
    LIST_FOREACH(other, &value->vault->values, link) {
        all += other->is_on_errand;
        of_tenant += other->is_on_errand && streq(other->tenant, value->tenant);
    }
    return all < MAX_ERRANDS && of_tenant < MAX_ERRANDS_OF_TENANT;
}

/* Consumes `body`. */
static int send_errand(const char *name, json_t *body, Message *reply, Error *err) {
    static const RpcProtocol protocol = {.peer = "the launcher", .limit = 1 * MIB};
    return rpc_call_once(HOME_HELPER_SOCKET, &protocol, name, &(Message){.body = body}, reply, ERRAND_TIMEOUT,
                         err);
}

static int read_source(Value *value, json_t *source, Error *err) {
    _message_ Message reply = {};
    TRY(send_errand("source.read", json_incref(source), &reply, err));
    Str text = str_from(json_text(reply.body, "value"));
    TRY(secret_check_value(&value->secret, text, err));
    buf_clear(&value->text);
    buf_append(&value->text, text);
    value->fresh_until = value->valid_until =
        after((usec_t)json_integer_value(json_object_get(source, "cache")));
    return 0;
}

static int save(Value *value, Error *err) {
    TRY(vault_begin_change(value->vault));
    int r = value->is_forgotten ? 0 : secret_store(&value->vault->key, id_of(value), &value->secret, err);
    value->is_unsaved = r < 0;
    return vault_end_change(value->vault, r);
}

static int refresh_token(Value *value, Error *err) {
    _message_ Message reply = {};
    usec_t start = clock_now();
    if (value->is_unsaved)
        TRY(save(value, err));
    TRY(send_errand("token.request", oauth_request(&value->secret), &reply, err));

    OAuthGrant grant = {};
    int r = oauth_read_answer((unsigned)json_integer_value(json_object_get(reply.body, "status")),
                              str_from(json_text(reply.body, "body")), &value->secret, &grant, err);
    _buf_ Buf token = grant.token;
    value->is_unsaved = grant.is_rotated;
    if (value->is_unsaved)
        TRY(save(value, err));
    TRY(r);
    buf_clear(&value->text);
    buf_move(&value->text, &token);
    value->valid_until = start + grant.life;
    value->fresh_until = value->valid_until - MIN(grant.life / 4, MAX_MARGIN);
    return 0;
}

/* On a fiber of its own, so that a rotated token is stored even if all who asked have gone. */
static void fetch(void *argument) {
    _cleanup_(value_releasep) Value *value = argument;
    json_t *source = json_object_get(value->secret.public, "source");
    while (!has_room_for_errand(value) && cond_wait(&value->vault->changed, NEVER) == 0) {
    }
    value->is_on_errand = true;
    value->result =
        source ? read_source(value, source, &value->trouble) : refresh_token(value, &value->trouble);
    if (value->result < 0) {
        log_line("cannot get the secret %s of the tenant %s: %s", id_of(value).name, value->tenant,
                 value->trouble.message);
        value->fresh_until = after(RETRY_PAUSE);
    }
    value->is_fetching = value->is_on_errand = false;
    cond_broadcast(&value->vault->changed);

    /* The disk may have room again before any guest asks. */
    while (value->is_unsaved && !value->is_fetching && fiber_sleep(RETRY_PAUSE) == 0)
        save(value, NULL);
}

static Value *find(const Vault *vault, const Secret *secret) {
    Value *value;
    LIST_FOREACH(value, &vault->values, link)
        if (streq(json_text(value->secret.public, "version"), json_text(secret->public, "version")))
            return value;
    return NULL;
}

static int take_value(Vault *vault, SecretId id, Value **ret, Error *err) {
    _secret_ Secret secret = {};
    TRY(secret_load(&vault->key, id, &secret, err));
    if (secret_is_fixed(&secret))
        return fail(err, -EAGAIN, "it has just been replaced; try again");
    if (!(*ret = find(vault, &secret))) {
        *ret = NEW(Value);
        **ret = (Value){.vault = vault, .tenant = xstrdup(id.tenant), .secret = secret};
        secret = (Secret){};
        LIST_INSERT_HEAD(&vault->values, *ret, link);
    }
    (*ret)->users++;
    return 0;
}

int values_get(Vault *vault, SecretId id, json_t **ret, Error *err) {
    _cleanup_(value_releasep) Value *value = NULL;
    TRY(take_value(vault, id, &value, err));
    if (!value->is_fetching && clock_now() >= value->fresh_until) {
        value->is_fetching = true;
        value->users++;
        fiber_spawn(&vault->fibers, fetch, value);
    }
    while (value->is_fetching)
        TRY(cond_wait(&vault->changed, NEVER));

    usec_t now = clock_now(), until = MIN(value->fresh_until, value->valid_until);
    if (value->result < 0 && now >= value->valid_until)
        return fail(err, -EIO, "%s", value->trouble.message);
    *ret = json_pack("{sO, ss, sI}", "version", json_object_get(value->secret.public, "version"), "value",
                     buf_cstr(&value->text), "fresh_for", (json_int_t)(until - MIN(until, now)));
    return 0;
}

void values_forget(Vault *vault, const Secret *secret) {
    Value *value = find(vault, secret);
    if (value) {
        value->is_forgotten = true;
        value->users++;
        value_release(value);
    }
}

void values_remove_source(const Secret *secret, const Secret *successor) {
    json_t *source = json_object_get(secret->public, "source");
    if (source &&
        !streq(json_text(source, "id"), json_text(json_object_get(successor->public, "source"), "id")))
        send_errand("source.remove", json_incref(source), NULL, NULL);
}

static bool is_any_unsafe(const Vault *vault) {
    const Value *value;
    LIST_FOREACH(value, &vault->values, link)
        if (value->is_unsaved || (value->is_fetching && json_object_get(value->secret.public, "oauth")))
            return true;
    return vault->writing;
}

void values_drain(Vault *vault, usec_t deadline) {
    while (is_any_unsafe(vault) && cond_wait(&vault->changed, deadline) == 0) {
    }
}
