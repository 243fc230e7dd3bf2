#include "api/e2b/traffic.h"

#include <limits.h>

#include "api/e2b/conventions.h"
#include "api/e2b/envd/routes.h"
#include "api/e2b/sandboxes.h"
#include "api/port_access.h"
#include "api/port_token.h"
#include "api/tunnel.h"
#include "crypto/primitives.h"
#include "http/url.h"
#include "policy/host.h"
#include "protocol/api_key.h"
#include "service/tokens.h"

#define ACCESS_TOKEN_FIELD STR("X-Access-Token")
#define TRAFFIC_TOKEN_FIELD STR("E2B-Traffic-Access-Token")

enum {
    ENVD_PORT = 49983,
    INTERPRETER_PORT = 49999,
};

typedef struct {
    Str id;
    uint16_t port;
} Target;

static bool find_target(const HttpHead *head, Target *ret) {
    if (port_parse_host(head, &ret->port, &ret->id))
        return true;
    *ret = (Target){http_field(head, STR("E2b-Sandbox-Id"))};
    return ret->id.ptr && port_parse(http_field(head, STR("E2b-Sandbox-Port")), &ret->port, NULL) == 0;
}

static bool is_signed(const HttpHead *head) {
    _buf_ Buf signature = {};
    return str_equal(url_path(head->target), STR("/files")) &&
           url_query_get(head->target, STR("signature"), &signature);
}

static bool was_created_here(const SandboxInfo *sandbox) {
    return e2b_annotation(sandbox, "autoResume");
}

/* A port has the same host name in /v1 and here. So the kind of token decides which API serves the request,
 * and without a token, the API that created the sandbox does. */
bool e2b_is_for_sandbox(const Request *request) {
    const HttpHead *head = &request->head;
    _sandbox_info_ SandboxInfo sandbox = {};
    Target target;
    if (!find_target(head, &target))
        return is_signed(head);
    if (!port_is_addressed(head))
        return true;
    if (port_has_token(request, target.id, target.port))
        return false;
    return target.port == ENVD_PORT || http_field(head, TRAFFIC_TOKEN_FIELD).ptr ||
           (service_peek_sandbox(request->service, target.id, &sandbox, NULL) > 0 &&
            was_created_here(&sandbox));
}

/* Clients look for the words "was not found". */
static int not_found(Error *err) {
    return fail(err, ERR_NOT_RUNNING,
                "The sandbox was not found; it has ended, or is paused until someone connects to it");
}

static int peek_sandbox(const Request *request, Str id, SandboxInfo *ret, Error *err) {
    bool is_there =
        TRY(service_peek_sandbox(request->service, id, ret, err)) && !ret->is_removing && !ret->has_failed;
    return is_there ? 0 : not_found(err);
}

static bool is_woken_by_traffic(const SandboxInfo *sandbox) {
    return !json_is_false(e2b_annotation(sandbox, "autoResume")) &&
           !json_is_true(e2b_annotation(sandbox, "boots"));
}

/* For a request whose caller has been authenticated. Sets `request->guest`, and wakes it. */
static int open_guest(Request *request, Error *err) {
    const Caller *caller = &request->caller;
    _sandbox_info_ SandboxInfo sandbox = {};
    TRY(request_count_connection(request, caller->tenant, caller->token.holder, err));
    int r = service_open_guest(caller, caller->token.sandbox, 0, &request->guest, err);
    TRY(r == -ENOENT ? not_found(err) : r);

    /* The sandbox may have changed while the token's API key was being looked up. */
    TRY(peek_sandbox(request, str_from(caller->token.sandbox), &sandbox, err));
    if (!sandbox.is_running && !is_woken_by_traffic(&sandbox))
        return not_found(err);
    r = guest_wake(request->guest, err);
    return r == ERR_NOT_RUNNING ? not_found(err) : r;
}

static int open_with_token(Request *request, const SandboxToken *token, Error *err) {
    TRY(service_authenticate_token(request->service, token, &request->caller, err));
    return open_guest(request, err);
}

static bool find_token(const Request *request, const SandboxInfo *sandbox, TokenKind kind,
                       SandboxToken *ret) {
    Str given =
        http_field(&request->head, kind == TOKEN_FOR_GUEST ? ACCESS_TOKEN_FIELD : TRAFFIC_TOKEN_FIELD);
    return service_check_token(request->service, str_from(sandbox->id), (TokenScope){kind}, given, ret);
}

/* A signature is "v1_" and the SHA-256 of PATH:OPERATION:USER:TOKEN, with :EXPIRY after that if there is one.
 * The URL need not name a sandbox, so with no `only` the tokens of all of them are tried. */
static bool find_signer(const Request *request, const char *only, SandboxToken *ret) {
    const HttpHead *head = &request->head;
    _buf_ Buf given = {}, user = {}, expiry = {}, before = {}, after = {};
    url_query_get(head->target, STR("signature"), &given);
    url_query_get(head->target, STR("path"), &before);
    url_query_get(head->target, STR("username"), &user);
    buf_printf(&before, ":%s:%s:", str_equal(head->method, STR("GET")) ? "read" : "write", buf_cstr(&user));
    if (url_query_get(head->target, STR("signature_expiration"), &expiry))
        buf_printf(&after, ":%s", buf_cstr(&expiry));

    /* With a colon in the user, the signed text could also be read as another path or the other operation. */
    if (str_has(buf_str(&user), ':') || str_has(buf_str(&user), '\0') ||
        buf_len(&before) + buf_len(&after) >= PATH_MAX)
        return false;
    UrlSignature signature = {buf_str(&before), buf_str(&after), buf_str(&given)};
    return str_strip_prefix(&signature.digest, STR("v1_")) &&
           service_find_signer(request->service, only, &signature, ret);
}

/* Clients know both messages word for word. */
static int serve_signed(Request *request, const char *only, Error *err) {
    SandboxToken token;
    uint64_t expiry = UINT64_MAX;
    if (!find_signer(request, only, &token))
        return fail(err, ERR_UNAUTHENTICATED, "invalid signature");
    if (query_number(request, "signature_expiration", &expiry, NULL) < 0 || expiry < clock_wall() / SEC)
        return fail(err, ERR_UNAUTHENTICATED, "signature is already expired");
    TRY(open_with_token(request, &token, err));
    return envd_serve(request, err);
}

static int serve_envd(Request *request, const SandboxInfo *sandbox, Error *err) {
    SandboxToken token;

    /* This is all that one can learn with an id and no token. It does not wake the sandbox. */
    if (str_equal(url_path(request->head.target), STR("/health")))
        return sandbox->is_running ? 0 : not_found(err);
    if (is_signed(&request->head))
        return serve_signed(request, sandbox->id, err);
    if (!find_token(request, sandbox, TOKEN_FOR_GUEST, &token))
        return fail(err, ERR_UNAUTHENTICATED,
                    "this needs the sandbox's access token; connect to it with an API key");
    TRY(open_with_token(request, &token, err));
    return envd_serve(request, err);
}

static json_t *network_setting(const SandboxInfo *sandbox, const char *key) {
    return json_object_get(e2b_annotation(sandbox, "network"), key);
}

/* A port is public only on its own host name. On the API's origin, a page from the guest could use the API
 * with the rights of whoever looks at it. The service also requires the operator's consent. */
static bool may_be_public(const Request *request, const SandboxInfo *sandbox, uint16_t port) {
    return was_created_here(sandbox) && port != INTERPRETER_PORT && port_is_addressed(&request->head) &&
           !json_is_false(network_setting(sandbox, "allowPublicTraffic"));
}

static int open_for_port(Request *request, const SandboxInfo *sandbox, uint16_t port, Error *err) {
    SandboxToken token;
    if (find_token(request, sandbox, TOKEN_FOR_ALL_PORTS, &token) ||
        find_token(request, sandbox, TOKEN_FOR_GUEST, &token))
        return open_with_token(request, &token, err);
    if (!may_be_public(request, sandbox, port) ||
        service_authenticate_public(request->service, str_from(sandbox->id), port, &request->caller, NULL) <
            0)
        return fail(err, -EACCES,
                    "this port is not public; send the sandbox's traffic token as E2B-Traffic-Access-Token");
    return open_guest(request, err);
}

/* The guest must not see our keys and tokens. Its own programs may use headers of the same names, so values
 * that are not ours stay. */
static void remove_credentials(Request *request, const SandboxInfo *sandbox) {
    HttpHead *head = &request->head;
    Str key = http_field(head, STR("X-API-Key"));
    if (str_strip_prefix(&key, STR(E2B_KEY_PREFIX)) || str_strip_prefix(&key, STR(KEY_PREFIX)))
        http_remove_field(head, STR("X-API-Key"));
    if (find_token(request, sandbox, TOKEN_FOR_GUEST, &(SandboxToken){}))
        http_remove_field(head, ACCESS_TOKEN_FIELD);
    http_remove_field(head, TRAFFIC_TOKEN_FIELD);
}

static void mask_host(HttpHead *head, Str mask, uint16_t port) {
    _buf_ Buf host = {};
    while (mask.len > 0) {
        if (str_strip_prefix(&mask, STR("${PORT}"))) {
            buf_printf(&host, "%u", port);
        } else {
            buf_append(&host, str_head(mask, 1));
            mask = str_skip(mask, 1);
        }
    }
    if (buf_len(&host))
        http_set_field(head, STR("Host"), http_keep(head, buf_str(&host)));
}

/* The code interpreter (templates/code-interpreter-v1) was started before its sandbox existed. So each
 * request that runs code tells it the variables that a command would have. */
static void add_interpreter_variables(HttpHead *head, const GuestHandle *guest) {
    Str path = url_path(head->target);
    if (!str_equal(path, STR("/execute")) && !str_strip_prefix(&path, STR("/contexts")))
        return;
    json_auto_t *variables = guest_environment(guest);
    _buf_ Buf text = {}, field = {};
    json_append(&text, variables);
    base64_encode(&field, buf_str(&text));
    http_set_field(head, STR("Airlock-Variables"), http_keep(head, buf_str(&field)));
}

static int serve_port(Request *request, const SandboxInfo *sandbox, uint16_t port, Error *err) {
    HttpHead *head = &request->head;
    _buf_ Buf cookies = {};
    TRY(open_for_port(request, sandbox, port, err));
    remove_credentials(request, sandbox);
    port_guest_cookies(head, &cookies);
    mask_host(head, json_str(network_setting(sandbox, "maskRequestHost")), port);
    if (port == INTERPRETER_PORT)
        add_interpreter_variables(head, request->guest);
    return tunnel_http(request, request->guest, port, buf_str(&cookies), err);
}

int e2b_serve_sandbox(Request *request, Error *err) {
    _sandbox_info_ SandboxInfo sandbox = {};
    Target target;
    request->error_shape = e2b_traffic_error_shape;
    if (!find_target(&request->head, &target))
        return serve_signed(request, NULL, err);
    TRY(peek_sandbox(request, target.id, &sandbox, err));
    return target.port == ENVD_PORT ? serve_envd(request, &sandbox, err)
                                    : serve_port(request, &sandbox, target.port, err);
}
