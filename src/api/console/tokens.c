#include "api/console/tokens.h"

#include "base/alloc.h"
#include "crypto/primitives.h"
#include "http/url.h"
#include "http/websocket.h"
#include "store/api_keys.h"

/* Like a key's, so that whatever keeps keys from guests keeps these from them too. */
#define PASS_PREFIX KEY_PREFIX "console_"

enum {
    MAX_PER_HOLDER = 32, /* of each kind */
    MAX_PER_TENANT = 4096,
};

struct ConsoleToken {
    ConsoleTokenKind kind;
    Sha256 hash;
    usec_t expires; /* by the wall clock, which goes on while a laptop sleeps */
    Caller caller;
    ConsoleSession visit;
    LIST_ENTRY(ConsoleToken) link;
};

static const usec_t lifetimes[] = {
    [CONSOLE_LINK] = 5 * MINUTE,
    [CONSOLE_SESSION] = 12 * HOUR,
    [CONSOLE_TICKET] = 30 * SEC,
};

#define SANDBOX "/v1/sandboxes/{id}"

/* What the console's pages do, and no more: a pass reaches no keys, secrets or new links, by which it could
 * outlast itself. Its holder's role applies as well. */
static const struct {
    ConsoleTokenKind kind;
    const char *method, *route;
} openings[] = {
    {CONSOLE_LINK, "POST", "/v1/console/sessions"},
    {CONSOLE_SESSION, "DELETE", "/v1/console/session"},
    {CONSOLE_SESSION, "POST", "/v1/console/tickets"},
    {CONSOLE_SESSION, "GET", "/v1"},
    {CONSOLE_SESSION, "GET", "/v1/approvals"},
    {CONSOLE_SESSION, "POST", "/v1/approvals/{request}/approve"},
    {CONSOLE_SESSION, "POST", "/v1/approvals/{request}/refuse"},
    {CONSOLE_SESSION, "GET", "/v1/sandboxes"},
    {CONSOLE_SESSION, "DELETE", SANDBOX},
    {CONSOLE_SESSION, "POST", SANDBOX "/pause"},
    {CONSOLE_SESSION, "POST", SANDBOX "/suspend"},
    {CONSOLE_SESSION, "POST", SANDBOX "/resume"},
    {CONSOLE_SESSION, "GET", SANDBOX "/audit"},
    {CONSOLE_SESSION, "GET", SANDBOX "/policy"},
    {CONSOLE_SESSION, "PUT", SANDBOX "/policy"},
    {CONSOLE_SESSION, "POST", SANDBOX "/policy/allow"},
    {CONSOLE_SESSION, "GET", SANDBOX "/checkpoints"},
    {CONSOLE_SESSION, "POST", SANDBOX "/checkpoints"},
    {CONSOLE_SESSION, "DELETE", SANDBOX "/checkpoints/{checkpoint}"},
    {CONSOLE_SESSION, "POST", SANDBOX "/rollback"},
    {CONSOLE_TICKET, "GET", SANDBOX "/terminal"},
    {CONSOLE_TICKET, "GET", SANDBOX "/browser/cdp"},
};

#define FOR_EACH_PASS(pass, passes)                                \
    for (ConsoleToken *pass = LIST_FIRST(&(passes)->list), *next_; \
         pass && (next_ = LIST_NEXT(pass, link), true); pass = next_)

static void discard(ConsoleToken *pass) {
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
static int make_room(ConsoleTokens *passes, ConsoleTokenKind kind, const Caller *caller, Error *err) {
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

int console_token_issue(ConsoleTokens *passes, ConsoleTokenKind kind, const Caller *caller,
                        const ConsoleSession *visit, json_t **ret, Error *err) {
    TRY(make_room(passes, kind, caller, err));
    _wiped_ char *token = xasprintf(PASS_PREFIX "%s", random_hex(24).text);
    ConsoleToken *pass = xcalloc(1, sizeof(ConsoleToken));
    *pass = (ConsoleToken){kind, sha256(str_from(token)), clock_wall() + lifetimes[kind], copy_of(caller),
                           *visit};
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
    return websocket_has_upgrade_fields(request) &&
                   url_query_get(request->target, STR("console_ticket"), token)
               ? SHOWN_IN_QUERY
               : SHOWN_NOWHERE;
}

bool console_token_is_present(const HttpHead *request) {
    _buf_ Buf token = {};
    return find_token(request, &token) != SHOWN_NOWHERE;
}

static ConsoleToken *find_pass(const ConsoleTokens *passes, const HttpHead *request) {
    _buf_ Buf token = {};
    Place place = find_token(request, &token);
    Sha256 hash = sha256(buf_str(&token));
    FOR_EACH_PASS(pass, passes)
    if (streq(pass->hash.hex, hash.hex) && (pass->kind == CONSOLE_TICKET) == (place == SHOWN_IN_QUERY))
        return pass->expires > clock_wall() && !key_has_expired(pass->caller.key) ? pass : NULL;
    return NULL;
}

static bool opens(ConsoleTokenKind kind, Str method, const char *route) {
    FOR_EACH(opening, openings)
        if (opening->kind == kind && str_equal(method, str_from(opening->method)) &&
            streq(route, opening->route))
            return true;
    return false;
}

int console_token_check(ConsoleTokens *passes, const HttpHead *request, const char *route, Caller *caller,
                        ConsoleSession *visit, Error *err) {
    ConsoleToken *pass = find_pass(passes, request);
    if (!pass)
        return fail(err, ERR_UNAUTHENTICATED,
                    "that sign-in has been used or has ended; run `airlock console` for a new link");
    if (!origin_is_sender(&pass->visit.origin, request))
        return fail(err, -EACCES,
                    "that sign-in is for another address; name this one with `airlock console --url`");
    Str tenant = http_field(request, STR("Airlock-Tenant"));
    if (tenant.ptr && !str_equal(tenant, str_from(pass->caller.tenant)))
        return fail(err, -EACCES, "a sign-in is for one tenant; run `airlock console` for the other");
    if (!opens(pass->kind, request->method, route))
        return fail(err, -EACCES, "the console may not do that; use the CLI, or an API key");

    *caller = copy_of(&pass->caller);
    *visit = pass->visit;
    if (pass->kind != CONSOLE_SESSION)
        discard(pass);
    return 0;
}

bool console_tokens_have_host(const ConsoleTokens *passes, const HttpHead *request) {
    FOR_EACH_PASS(pass, passes)
    if (origin_is_addressed(&pass->visit.origin, request))
        return true;
    return false;
}

usec_t console_tokens_last_expiry(const ConsoleTokens *passes, ConsoleTokenKind kind) {
    usec_t last = 0;
    FOR_EACH_PASS(pass, passes)
    if (pass->kind == kind)
        last = MAX(last, pass->expires);
    return last;
}

bool console_tokens_have_session(const ConsoleTokens *passes, const char *session) {
    FOR_EACH_PASS(pass, passes)
    if (pass->kind == CONSOLE_SESSION && streq(pass->visit.session, session))
        return true;
    return false;
}

void console_tokens_end_session(ConsoleTokens *passes, const char *session) {
    FOR_EACH_PASS(pass, passes)
    if (streq(pass->visit.session, session))
        discard(pass);
}

void console_tokens_end_key(ConsoleTokens *passes, const char *key) {
    FOR_EACH_PASS(pass, passes)
    if (streq(key_of(&pass->caller), key))
        discard(pass);
}

void console_tokens_expire(ConsoleTokens *passes, usec_t now) {
    FOR_EACH_PASS(pass, passes)
    if (pass->expires <= now)
        discard(pass);
}
