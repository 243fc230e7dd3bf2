#include "api/console/tokens.h"

#include "base/alloc.h"
#include "crypto/primitives.h"
#include "http/url.h"
#include "http/websocket.h"
#include "protocol/api_key.h"

/* It begins like an API key's, so the code that keeps keys from guests keeps these from them too. */
#define TOKEN_PREFIX KEY_PREFIX "console_"

enum {
    MAX_PER_HOLDER = 32, /* of each kind */
    MAX_PER_TENANT = 4096,
};

struct ConsoleToken {
    ConsoleTokenKind kind;
    Sha256 hash;
    usec_t expires; /* by the wall clock, which goes on while a laptop sleeps */
    Caller caller;
    ConsoleSession session;
    LIST_ENTRY(ConsoleToken) link;
};

static const usec_t lifetimes[] = {
    [CONSOLE_LINK] = 5 * MINUTE,
    [CONSOLE_SESSION] = CONSOLE_SESSION_LIFE,
    [CONSOLE_TICKET] = 30 * SEC,
};

#define SANDBOX "/v1/sandboxes/{id}"

/* What the console's pages need, and no more. A token cannot reach keys, secrets or new links, with which its
 * holder could keep access after it ends. The holder's role applies as well. */
static const struct {
    ConsoleTokenKind kind;
    const char *method, *route;
} allowed_routes[] = {
    {CONSOLE_LINK, "POST", "/v1/console/sessions"},
    {CONSOLE_SESSION, "DELETE", "/v1/console/session"},
    {CONSOLE_SESSION, "POST", "/v1/console/tickets"},
    {CONSOLE_SESSION, "GET", "/v1"},
    {CONSOLE_SESSION, "GET", "/v1/nodes"},
    {CONSOLE_SESSION, "GET", "/v1/approvals"},
    {CONSOLE_SESSION, "POST", "/v1/approvals/{request}/approve"},
    {CONSOLE_SESSION, "POST", "/v1/approvals/{request}/refuse"},
    {CONSOLE_SESSION, "GET", "/v1/sandboxes"},
    {CONSOLE_SESSION, "GET", SANDBOX},
    {CONSOLE_SESSION, "DELETE", SANDBOX},
    {CONSOLE_SESSION, "POST", SANDBOX "/pause"},
    {CONSOLE_SESSION, "POST", SANDBOX "/suspend"},
    {CONSOLE_SESSION, "POST", SANDBOX "/resume"},
    {CONSOLE_SESSION, "GET", SANDBOX "/audit"},
    {CONSOLE_SESSION, "GET", SANDBOX "/workspace/diff"},
    {CONSOLE_SESSION, "GET", SANDBOX "/policy"},
    {CONSOLE_SESSION, "PUT", SANDBOX "/policy"},
    {CONSOLE_SESSION, "POST", SANDBOX "/policy/allow"},
    {CONSOLE_SESSION, "DELETE", SANDBOX "/policy/approvals/{request}"},
    {CONSOLE_SESSION, "GET", "/v1/audit/admin"},
    {CONSOLE_SESSION, "GET", SANDBOX "/checkpoints"},
    {CONSOLE_SESSION, "POST", SANDBOX "/checkpoints"},
    {CONSOLE_SESSION, "DELETE", SANDBOX "/checkpoints/{checkpoint}"},
    {CONSOLE_SESSION, "POST", SANDBOX "/rollback"},
    {CONSOLE_SESSION, "POST", SANDBOX "/fork"},
    {CONSOLE_SESSION, "POST", SANDBOX "/browser/dialog"},
    {CONSOLE_SESSION, "GET", "/v1/volumes"},
    {CONSOLE_TICKET, "GET", SANDBOX "/terminal"},
    {CONSOLE_TICKET, "GET", SANDBOX "/browser/cdp"},
};

#define FOR_EACH_TOKEN(token, tokens)                               \
    for (ConsoleToken *token = LIST_FIRST(&(tokens)->list), *next_; \
         token && (next_ = LIST_NEXT(token, link), true); token = next_)

static void discard(ConsoleToken *token) {
    LIST_REMOVE(token, link);
    caller_free(&token->caller);
    free(token);
}

/* The console shows one tenant, even to the operator. */
static Caller copy_for_console(const Caller *caller) {
    Caller copy = caller_copy(caller);
    copy.sees_all_tenants = false;
    return copy;
}

/* A holder's oldest token is evicted, so that forgotten tabs cannot lock anyone out. */
static int make_room(ConsoleTokens *tokens, ConsoleTokenKind kind, const Caller *caller, Error *err) {
    size_t of_holder = 0, of_tenant = 0;
    FOR_EACH_TOKEN(token, tokens) {
        if (!streq(token->caller.tenant, caller->tenant))
            continue;
        if (token->kind == kind && token->caller.role == caller->role &&
            streq(caller_key_id(&token->caller), caller_key_id(caller)) && ++of_holder >= MAX_PER_HOLDER)
            discard(token);
        else
            of_tenant++;
    }
    if (of_tenant >= MAX_PER_TENANT)
        return fail(err, ERR_QUOTA_EXCEEDED, "this tenant has too many console sessions; sign out of some");
    return 0;
}

int console_token_issue(ConsoleTokens *tokens, ConsoleTokenKind kind, const Caller *caller,
                        const ConsoleSession *session, json_t **ret, Error *err) {
    TRY(make_room(tokens, kind, caller, err));
    _wiped_ char *text = xasprintf(TOKEN_PREFIX "%s", random_hex(24).text);
    ConsoleToken *token = xcalloc(1, sizeof(ConsoleToken));
    *token = (ConsoleToken){kind, sha256(str_from(text)), clock_wall() + lifetimes[kind],
                            copy_for_console(caller), *session};
    LIST_INSERT_HEAD(&tokens->list, token, link);
    Timestamp own = timestamp_of(token->expires);
    const char *key_expires = json_text(caller->key, "expires");
    *ret = json_pack("{ss, ss}", "token", text, "expires",
                     *key_expires && strcmp(key_expires, own.text) < 0 ? key_expires : own.text);
    return 0;
}

typedef enum {
    SENT_NOWHERE,
    SENT_AS_BEARER,
    SENT_IN_QUERY,
} Transport;

static Transport extract_token(const HttpHead *request, Buf *text) {
    Str bearer = http_field(request, STR("Authorization"));
    if (str_strip_prefix(&bearer, STR("Bearer " TOKEN_PREFIX))) {
        buf_append(text, STR(TOKEN_PREFIX));
        buf_append(text, bearer);
        return SENT_AS_BEARER;
    }
    return websocket_has_upgrade_fields(request) &&
                   url_query_get(request->target, STR("console_ticket"), text)
               ? SENT_IN_QUERY
               : SENT_NOWHERE;
}

bool console_token_is_present(const HttpHead *request) {
    _buf_ Buf text = {};
    return extract_token(request, &text) != SENT_NOWHERE;
}

static ConsoleToken *find_token(const ConsoleTokens *tokens, const HttpHead *request) {
    _buf_ Buf text = {};
    Transport transport = extract_token(request, &text);
    Sha256 hash = sha256(buf_str(&text));
    FOR_EACH_TOKEN(token, tokens)
    if (streq(token->hash.hex, hash.hex) && (token->kind == CONSOLE_TICKET) == (transport == SENT_IN_QUERY))
        return token->expires > clock_wall() && !caller_has_expired(&token->caller) ? token : NULL;
    return NULL;
}

bool console_token_is_known(const ConsoleTokens *tokens, const HttpHead *request) {
    return find_token(tokens, request);
}

char *console_token_pin(Str token) {
    return xasprintf("console/%s", sha256(token).hex);
}

char *console_request_pin(const HttpHead *request) {
    _buf_ Buf text = {};
    extract_token(request, &text);
    return console_token_pin(buf_str(&text));
}

char *console_host_pin(Str host) {
    return xasprintf("console-host/%s", sha256(host).hex);
}

static bool is_allowed(ConsoleTokenKind kind, Str method, const char *route) {
    FOR_EACH(allowed, allowed_routes)
        if (allowed->kind == kind && str_equal(method, str_from(allowed->method)) &&
            streq(route, allowed->route))
            return true;
    return false;
}

int console_token_check(ConsoleTokens *tokens, const HttpHead *request, const char *route, Caller *caller,
                        ConsoleSession *session, Error *err) {
    ConsoleToken *token = find_token(tokens, request);
    if (!token)
        return fail(err, ERR_UNAUTHENTICATED,
                    "that console link or session has been used or has expired; run `airlock console` for a "
                    "new link");
    if (!origin_is_sender(&token->session.origin, request))
        return fail(err, -EACCES,
                    "that console link is for another address; get one for this address with `airlock "
                    "console --url`");
    Str tenant = http_field(request, STR("Airlock-Tenant"));
    if (tenant.ptr && !str_equal(tenant, str_from(token->caller.tenant)))
        return fail(err, -EACCES,
                    "that console session is for another tenant; run `airlock console` for this one");
    if (!is_allowed(token->kind, request->method, route))
        return fail(err, -EACCES, "the console may not do that; use the CLI, or an API key");

    *caller = copy_for_console(&token->caller);
    *session = token->session;
    if (token->kind != CONSOLE_SESSION)
        discard(token);
    return 0;
}

bool console_tokens_have_host(const ConsoleTokens *tokens, const HttpHead *request) {
    FOR_EACH_TOKEN(token, tokens)
    if (origin_is_addressed(&token->session.origin, request))
        return true;
    return false;
}

usec_t console_tokens_last_expiry(const ConsoleTokens *tokens, ConsoleTokenKind kind) {
    usec_t last = 0;
    FOR_EACH_TOKEN(token, tokens)
    if (token->kind == kind)
        last = MAX(last, token->expires);
    return last;
}

bool console_tokens_have_session(const ConsoleTokens *tokens, const char *session) {
    FOR_EACH_TOKEN(token, tokens)
    if (token->kind == CONSOLE_SESSION && streq(token->session.id, session))
        return true;
    return false;
}

void console_tokens_end_session(ConsoleTokens *tokens, const char *session) {
    FOR_EACH_TOKEN(token, tokens)
    if (streq(token->session.id, session))
        discard(token);
}

void console_tokens_end_key(ConsoleTokens *tokens, const char *key) {
    FOR_EACH_TOKEN(token, tokens)
    if (streq(caller_key_id(&token->caller), key))
        discard(token);
}

void console_tokens_expire(ConsoleTokens *tokens, usec_t now) {
    FOR_EACH_TOKEN(token, tokens)
    if (token->expires <= now)
        discard(token);
}
