#include "api/console/passes.h"

#include "base/alloc.h"
#include "base/crypto.h"
#include "http/url.h"
#include "http/websocket.h"
#include "store/keys.h"

/* Like a key's, so that whatever keeps keys from guests keeps these from them too. */
#define PASS_PREFIX KEY_PREFIX "console_"

enum {
    MAX_PER_HOLDER = 32, /* of each kind */
    MAX_PER_TENANT = 4096,
};

struct Pass {
    PassKind kind;
    Sha256 hash;
    usec_t expires; /* by the wall clock, which goes on while a laptop sleeps */
    Caller caller;
    Visit visit;
    LIST_ENTRY(Pass) link;
};

static const usec_t lifetimes[] = {
    [PASS_LINK] = 5 * MINUTE,
    [PASS_SESSION] = 12 * HOUR,
    [PASS_TICKET] = 30 * SEC,
};

#define SANDBOX "/v1/sandboxes/{id}"

/* What the console's pages do, and no more: a pass reaches no keys, secrets or new links, by which it could
 * outlast itself. Its holder's role applies as well. */
static const struct {
    PassKind kind;
    const char *method, *route;
} openings[] = {
    {PASS_LINK, "POST", "/v1/console/sessions"},
    {PASS_SESSION, "DELETE", "/v1/console/session"},
    {PASS_SESSION, "POST", "/v1/console/tickets"},
    {PASS_SESSION, "GET", "/v1"},
    {PASS_SESSION, "GET", "/v1/approvals"},
    {PASS_SESSION, "POST", "/v1/approvals/{request}/approve"},
    {PASS_SESSION, "POST", "/v1/approvals/{request}/refuse"},
    {PASS_SESSION, "GET", "/v1/sandboxes"},
    {PASS_SESSION, "DELETE", SANDBOX},
    {PASS_SESSION, "POST", SANDBOX "/pause"},
    {PASS_SESSION, "POST", SANDBOX "/suspend"},
    {PASS_SESSION, "POST", SANDBOX "/resume"},
    {PASS_SESSION, "GET", SANDBOX "/audit"},
    {PASS_SESSION, "GET", SANDBOX "/policy"},
    {PASS_SESSION, "PUT", SANDBOX "/policy"},
    {PASS_SESSION, "POST", SANDBOX "/policy/allow"},
    {PASS_SESSION, "GET", SANDBOX "/checkpoints"},
    {PASS_SESSION, "POST", SANDBOX "/checkpoints"},
    {PASS_SESSION, "DELETE", SANDBOX "/checkpoints/{checkpoint}"},
    {PASS_SESSION, "POST", SANDBOX "/rollback"},
    {PASS_TICKET, "GET", SANDBOX "/terminal"},
    {PASS_TICKET, "GET", SANDBOX "/browser/cdp"},
};

#define FOR_EACH_PASS(pass, passes)                                                                       \
    for (Pass *pass = LIST_FIRST(&(passes)->list), *next_; pass && (next_ = LIST_NEXT(pass, link), true); \
         pass = next_)

static void discard(Pass *pass) {
    LIST_REMOVE(pass, link);
    caller_free(&pass->caller);
    free(pass);
}

static const char *key_of(const Caller *caller) {
    return json_text(caller->key, "id");
}

static Caller copy_of(const Caller *caller) {
    Caller copy = *caller;
    json_incref(copy.key);
    copy.sees_all_tenants = false;
    return copy;
}

/* A holder's oldest pass gives way, so that forgotten tabs lock nobody out. */
static int make_room(Passes *passes, PassKind kind, const Caller *caller, Error *err) {
    size_t of_holder = 0, of_tenant = 0;
    FOR_EACH_PASS(pass, passes) {
        if (!streq(pass->caller.tenant, caller->tenant))
            continue;
        if (pass->kind == kind && pass->caller.role == caller->role &&
            streq(key_of(&pass->caller), key_of(caller)) && ++of_holder >= MAX_PER_HOLDER)
            discard(pass);
        else
            of_tenant++;
    }
    if (of_tenant >= MAX_PER_TENANT)
        return fail(err, ERR_QUOTA_EXCEEDED, "this tenant has too many console sessions; sign out of some");
    return 0;
}

int pass_issue(Passes *passes, PassKind kind, const Caller *caller, const Visit *visit, json_t **ret,
               Error *err) {
    TRY(make_room(passes, kind, caller, err));
    _wiped_ char *token = xasprintf(PASS_PREFIX "%s", random_hex(24).text);
    Pass *pass = xcalloc(1, sizeof(Pass));
    *pass = (Pass){kind, sha256(str_from(token)), clock_wall() + lifetimes[kind], copy_of(caller), *visit};
    LIST_INSERT_HEAD(&passes->list, pass, link);
    Timestamp own = timestamp_of(pass->expires);
    const char *keys = json_text(caller->key, "expires");
    *ret = json_pack("{ss, ss}", "token", token, "expires",
                     *keys && strcmp(keys, own.text) < 0 ? keys : own.text);
    return 0;
}

typedef enum {
    SHOWN_NOWHERE,
    SHOWN_AS_BEARER,
    SHOWN_IN_QUERY,
} Place;

static Place find_token(const HttpHead *request, Buf *token) {
    Str bearer = http_field(request, STR("Authorization"));
    if (str_strip_prefix(&bearer, STR("Bearer " PASS_PREFIX))) {
        buf_append(token, STR(PASS_PREFIX));
        buf_append(token, bearer);
        return SHOWN_AS_BEARER;
    }
    return websocket_is_marked(request) && url_query_get(request->target, STR("console_ticket"), token)
               ? SHOWN_IN_QUERY
               : SHOWN_NOWHERE;
}

bool pass_is_shown(const HttpHead *request) {
    _buf_ Buf token = {};
    return find_token(request, &token) != SHOWN_NOWHERE;
}

static Pass *find_pass(const Passes *passes, const HttpHead *request) {
    _buf_ Buf token = {};
    Place place = find_token(request, &token);
    Sha256 hash = sha256(buf_str(&token));
    FOR_EACH_PASS(pass, passes)
    if (streq(pass->hash.hex, hash.hex) && (pass->kind == PASS_TICKET) == (place == SHOWN_IN_QUERY))
        return pass->expires > clock_wall() && !key_has_expired(pass->caller.key) ? pass : NULL;
    return NULL;
}

static bool opens(PassKind kind, Str method, const char *route) {
    FOR_EACH(opening, openings)
        if (opening->kind == kind && str_equal(method, str_from(opening->method)) &&
            streq(route, opening->route))
            return true;
    return false;
}

int pass_check(Passes *passes, const HttpHead *request, const char *route, Caller *caller, Visit *visit,
               Error *err) {
    Pass *pass = find_pass(passes, request);
    if (!pass)
        return fail(err, ERR_UNAUTHENTICATED,
                    "that sign-in has been used or has ended; run `airlock console` for a new link");
    if (!origin_has_sent(&pass->visit.origin, request))
        return fail(err, -EACCES,
                    "that sign-in is for another address; name this one with `airlock console --url`");
    Str tenant = http_field(request, STR("Airlock-Tenant"));
    if (tenant.ptr && !str_equal(tenant, str_from(pass->caller.tenant)))
        return fail(err, -EACCES, "a sign-in is for one tenant; run `airlock console` for the other");
    if (!opens(pass->kind, request->method, route))
        return fail(err, -EACCES, "the console may not do that; use the CLI, or an API key");

    *caller = copy_of(&pass->caller);
    *visit = pass->visit;
    if (pass->kind != PASS_SESSION)
        discard(pass);
    return 0;
}

bool passes_expect(const Passes *passes, const HttpHead *request) {
    FOR_EACH_PASS(pass, passes)
    if (origin_is_addressed(&pass->visit.origin, request))
        return true;
    return false;
}

usec_t passes_last_until(const Passes *passes, PassKind kind) {
    usec_t last = 0;
    FOR_EACH_PASS(pass, passes)
    if (pass->kind == kind)
        last = MAX(last, pass->expires);
    return last;
}

bool passes_have_session(const Passes *passes, const char *session) {
    FOR_EACH_PASS(pass, passes)
    if (pass->kind == PASS_SESSION && streq(pass->visit.session, session))
        return true;
    return false;
}

void passes_end_session(Passes *passes, const char *session) {
    FOR_EACH_PASS(pass, passes)
    if (streq(pass->visit.session, session))
        discard(pass);
}

void passes_end_key(Passes *passes, const char *key) {
    FOR_EACH_PASS(pass, passes)
    if (streq(key_of(&pass->caller), key))
        discard(pass);
}

void passes_expire(Passes *passes, usec_t now) {
    FOR_EACH_PASS(pass, passes)
    if (pass->expires <= now)
        discard(pass);
}
