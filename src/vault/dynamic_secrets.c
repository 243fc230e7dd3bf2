/* A token endpoint may replace the refresh token each time that it is used, and losing the new one ends
 * the secret for good. So each fetch runs on a fiber of its own, which finishes even if every caller has
 * gone. A new refresh token is stored before the access token is used, and a failed write is retried until
 * it succeeds.
 *
 * An access token is refreshed shortly before it expires. If the refresh fails, the old token is used for
 * as long as it is valid.
 *
 * Where several vaults share the files, one at a time uses a refresh token. It stores the access token too,
 * and the others take that. */
#include "vault/dynamic_secrets.h"

#include "base/alloc.h"
#include "base/log.h"
#include "protocol/rpc.h"
#include "vault/oauth.h"
#include "vault/secret_request.h"

#define LAUNCHER_TIMEOUT (2 * MINUTE)
#define MAX_MARGIN (5 * MINUTE)
#define RETRY_PAUSE (1 * SEC)

enum {
    MAX_FETCHES = 32,
    MAX_FETCHES_PER_TENANT = 8,
};

typedef struct CachedValue {
    Vault *vault;
    char *tenant;
    Secret secret;
    bool is_unsaved; /* its refresh token is newer than the stored one */
    bool is_forgotten, is_fetching, has_fetch_slot;
    bool owns_refresh; /* see begin_refresh in files.h */
    unsigned users;

    Buf text;
    usec_t fresh_until; /* after this, it is fetched again */
    usec_t valid_until; /* until this, it is still used if that fetch fails */
    int result;
    Error error;
    LIST_ENTRY(CachedValue) link;
} CachedValue;

static SecretId id_of(const CachedValue *value) {
    return (SecretId){value->tenant, json_text(value->secret.public, "name")};
}

static void value_release(CachedValue *value) {
    if (--value->users > 0 || !value->is_forgotten)
        return;
    LIST_REMOVE(value, link);
    secret_free(&value->secret);
    buf_free(&value->text);
    free(value->tenant);
    free(value);
}
DEFINE_CLEANUP(CachedValue *, value_release)

static bool has_free_fetch_slot(const CachedValue *value) {
    size_t all = 0, of_tenant = 0;
    const CachedValue *other;
    LIST_FOREACH(other, &value->vault->cache, link) {
        all += other->has_fetch_slot;
        of_tenant += other->has_fetch_slot && streq(other->tenant, value->tenant);
    }
    return all < MAX_FETCHES && of_tenant < MAX_FETCHES_PER_TENANT;
}

/* Consumes `body`. */
static int call_launcher(const char *name, json_t *body, Message *reply, Error *err) {
    static const RpcProtocol protocol = {.peer = "the launcher", .limit = 1 * MIB};
    return rpc_call_once(HOME_HELPER_SOCKET, &protocol, name, &(Message){.body = body}, reply,
                         LAUNCHER_TIMEOUT, err);
}

static int read_source(CachedValue *value, json_t *source, Error *err) {
    _message_ Message reply = {};
    TRY(call_launcher("source.read", json_incref(source), &reply, err));
    Str text = str_from(json_text(reply.body, "value"));
    TRY(secret_check_value(&value->secret, text, err));
    buf_clear(&value->text);
    buf_append(&value->text, text);
    value->fresh_until = value->valid_until =
        after((usec_t)json_integer_value(json_object_get(source, "cache")));
    return 0;
}

static const char *version_of(const Secret *secret) {
    return json_text(secret->public, "version");
}

/* Returns 0 if the secret has been replaced or removed, perhaps through another vault. */
static int load_if_current(const CachedValue *value, Secret *ret, Error *err) {
    int r = secret_load(&value->vault->key, id_of(value), ret, err);
    return r == -ENOENT ? 0 : r ?: streq(version_of(ret), version_of(&value->secret));
}

static int store_if_current(const CachedValue *value, Error *err) {
    _vault_locked_ bool held = TRY(vault_lock(err));
    _secret_ Secret stored = {};
    if (value->is_forgotten || (vault_is_shared() && !TRY(load_if_current(value, &stored, err))))
        return 0;
    return secret_store(&value->vault->key, id_of(value), &value->secret, err);
}

static int save(CachedValue *value, Error *err) {
    int r = store_if_current(value, err);
    value->is_unsaved = r < 0;
    cond_broadcast(&value->vault->changed);
    return r;
}

static void take_token(CachedValue *value, Str token, usec_t obtained, usec_t life) {
    buf_clear(&value->text);
    buf_append(&value->text, token);
    value->valid_until = obtained + life;
    value->fresh_until = value->valid_until - MIN(life / 4, MAX_MARGIN);
}

/* Returns 1 if another vault has stored an access token that is still fresh. */
static int take_turn(CachedValue *value, Error *err) {
    _secret_ Secret stored = {};
    json_auto_t *private = NULL;
    TRY(vault_files->begin_refresh(version_of(&value->secret), err));
    value->owns_refresh = true;
    if (!TRY(load_if_current(value, &stored, err)))
        return fail(err, -EAGAIN, "it has just been replaced; try again");
    buf_clear(&value->secret.private);
    buf_append(&value->secret.private, buf_str(&stored.private));

    json_parse_object(buf_str(&stored.private), &private, NULL);
    usec_t obtained = json_u64(private, "obtained"), life = json_u64(private, "life"), now = clock_wall();
    usec_t age = now - MIN(now, obtained);
    if (age + MIN(life / 4, MAX_MARGIN) >= life)
        return 0;
    take_token(value, json_str(json_object_get(private, "access_token")), clock_now() - age, life);
    return 1;
}

static void end_turn(CachedValue *value) {
    if (!value->owns_refresh || value->is_unsaved)
        return;
    value->owns_refresh = false;
    vault_files->end_refresh(version_of(&value->secret));
}

static void share_token(Secret *secret, Str token, usec_t age, usec_t life) {
    json_auto_t *private = NULL;
    json_parse_object(buf_str(&secret->private), &private, NULL);
    json_object_update_new(private,
                           json_pack("{ss%, sI, sI}", "access_token", token.ptr, token.len, "obtained",
                                     (json_int_t)(clock_wall() - age), "life", (json_int_t)life));
    buf_clear(&secret->private);
    json_append(&secret->private, private);
}

static int refresh_token(CachedValue *value, Error *err) {
    _message_ Message reply = {};
    if (value->is_unsaved)
        TRY(save(value, err));
    if (vault_is_shared() && TRY(take_turn(value, err)))
        return 0;
    usec_t start = clock_now();
    TRY(call_launcher("token.request", oauth_request(&value->secret), &reply, err));

    OAuthToken grant = {};
    int r = oauth_read_response((unsigned)json_integer_value(json_object_get(reply.body, "status")),
                                str_from(json_text(reply.body, "body")), &value->secret, &grant, err);
    _buf_ Buf token = grant.token;
    value->is_unsaved = grant.is_rotated || (r == 0 && vault_is_shared());
    if (r == 0 && vault_is_shared())
        share_token(&value->secret, buf_str(&token), clock_now() - start, grant.life);
    if (value->is_unsaved)
        TRY(save(value, err));
    TRY(r);
    take_token(value, buf_str(&token), start, grant.life);
    return 0;
}

static void fetch(void *argument) {
    _cleanup_(value_releasep) CachedValue *value = argument;
    json_t *source = json_object_get(value->secret.public, "source");
    while (!has_free_fetch_slot(value) && cond_wait(&value->vault->changed, NEVER) == 0) {
    }
    value->has_fetch_slot = true;
    value->result = source ? read_source(value, source, &value->error) : refresh_token(value, &value->error);
    if (value->result < 0) {
        log_line("cannot get the secret %s of the tenant %s: %s", id_of(value).name, value->tenant,
                 value->error.message);
        value->fresh_until = after(RETRY_PAUSE);
    }
    end_turn(value);
    value->is_fetching = value->has_fetch_slot = false;
    cond_broadcast(&value->vault->changed);

    /* Keep trying to store the refresh token, without waiting for a guest to ask again. */
    while (value->is_unsaved && !value->is_fetching && fiber_sleep(RETRY_PAUSE) == 0)
        if (save(value, NULL) == 0 && !value->is_fetching)
            end_turn(value);
}

static CachedValue *find(const Vault *vault, const Secret *secret) {
    CachedValue *value;
    LIST_FOREACH(value, &vault->cache, link)
        if (streq(json_text(value->secret.public, "version"), json_text(secret->public, "version")))
            return value;
    return NULL;
}

static int take_value(Vault *vault, SecretId id, CachedValue **ret, Error *err) {
    _secret_ Secret secret = {};
    TRY(secret_load(&vault->key, id, &secret, err));
    if (secret_is_static(&secret))
        return fail(err, -EAGAIN, "it has just been replaced; try again");
    if (!(*ret = find(vault, &secret))) {
        *ret = NEW(CachedValue);
        **ret = (CachedValue){.vault = vault, .tenant = xstrdup(id.tenant), .secret = secret};
        secret = (Secret){};
        LIST_INSERT_HEAD(&vault->cache, *ret, link);
    }
    (*ret)->users++;
    return 0;
}

int dynamic_secret_get(Vault *vault, SecretId id, json_t **ret, Error *err) {
    _cleanup_(value_releasep) CachedValue *value = NULL;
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
        return fail(err, -EIO, "%s", value->error.message);
    *ret = json_pack("{sO, ss, sI, sI}", "version", json_object_get(value->secret.public, "version"), "value",
                     buf_cstr(&value->text), "fresh_for", (json_int_t)(until - MIN(until, now)), "valid_for",
                     (json_int_t)(value->valid_until - MIN(value->valid_until, now)));
    return 0;
}

void dynamic_secret_forget(Vault *vault, const Secret *secret) {
    CachedValue *value = find(vault, secret);
    if (value) {
        value->is_forgotten = true;
        value->users++;
        value_release(value);
    }
}

void dynamic_secret_remove_source(const Secret *secret, const Secret *successor) {
    json_t *source = json_object_get(secret->public, "source");
    if (source &&
        !streq(json_text(source, "id"), json_text(json_object_get(successor->public, "source"), "id")))
        call_launcher("source.remove", json_incref(source), NULL, NULL);
}

static bool could_lose_token(const Vault *vault) {
    const CachedValue *value;
    LIST_FOREACH(value, &vault->cache, link)
        if (value->is_unsaved || (value->is_fetching && json_object_get(value->secret.public, "oauth")))
            return true;
    return false;
}

/* A refresh may begin while a write is waited for, hence the outer loop. */
void dynamic_secrets_drain(Vault *vault, usec_t deadline) {
    do {
        while (could_lose_token(vault))
            if (cond_wait(&vault->changed, deadline) < 0)
                return;
        if (vault_await_writes(deadline) < 0)
            return;
    } while (could_lose_token(vault));
}
