/* Requests for a sandbox itself: whom they are for, and whether they may go there. */
#include "api/e2b/e2b.h"
#include "api/e2b/envd.h"
#include "api/e2b/interpreter.h"
#include "api/e2b/tokens.h"
#include "http/url.h"
#include "sandbox/browser.h"
#include "sandbox/lifecycle.h"
#include "store/api_keys.h"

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

/* A port's host name is the same in both APIs, so the token decides, or else which of them made the sandbox.
 */
bool e2b_is_for_sandbox(const Request *request) {
    const HttpHead *head = &request->head;
    Target target;
    if (!find_target(head, &target))
        return is_signed(head);
    if (!port_is_addressed(head))
        return true;
    _sandbox_ Sandbox *sandbox = node_find_by_id(request->node, target.id);
    _buf_ Buf cookies = {};
    if (sandbox && port_find_token(head, json_text(sandbox->spec.json, "port_secret"), target.port,
                                   &(PortToken){}, &cookies))
        return false;
    return target.port == ENVD_PORT || http_field(head, STR("E2B-Traffic-Access-Token")).ptr ||
           (sandbox && e2b_made(sandbox));
}

/* Clients look for the words "was not found" and "port is not open". */
static int not_found(Error *err) {
    return fail(err, ERR_NOT_RUNNING,
                "The sandbox was not found; it has ended, or is paused until someone connects to it");
}

json_t *traffic_error_shape(unsigned *status, int result, const char *message) {
    if (result == ERR_NOT_RUNNING)
        *status = 502;
    if (result == ERR_UNKNOWN_USER)
        *status = 401;
    return e2b_error_shape(status, result,
                           result == ERR_PORT_CLOSED
                               ? "The sandbox is running but port is not open; start a server on it"
                               : message);
}

static bool is_gone(const Sandbox *sandbox) {
    return !sandbox || sandbox->remove_requested || sandbox->state == SANDBOX_FAILED;
}

static bool is_woken_by_traffic(const Sandbox *sandbox) {
    return !json_is_false(e2b_setting(sandbox, "autoResume")) && !json_is_true(e2b_setting(sandbox, "boots"));
}

static int wake(Sandbox *sandbox, Error *err) {
    if (is_gone(sandbox) || (e2b_is_paused(sandbox) && !is_woken_by_traffic(sandbox)))
        return not_found(err);
    int r = sandbox_wake(sandbox, err);
    return r == ERR_NOT_RUNNING ? not_found(err) : r;
}

static int admit(Request *request, Sandbox *sandbox, const PortToken *token, Error *err) {
    const char *holder = port_token_holder(token, sandbox);
    if (!holder)
        return fail(
            err, ERR_UNAUTHENTICATED,
            "the API key that this token was given to has expired or been removed; connect with another");
    TRY(request_count_connection(request, sandbox->spec.tenant, holder, err));
    request->sandbox = sandbox;
    STR_COPY(request->caller.tenant, str_from(sandbox->spec.tenant));
    return wake(sandbox, err);
}

static int serve_signed(Request *request, const Sandbox *named, Error *err) {
    _sandbox_ Sandbox *signer = NULL;
    PortToken token;
    TRY(token_find_signer(request, named, &signer, &token, err));
    TRY(admit(request, signer, &token, err));
    return envd_serve(request, err);
}

static int serve_envd(Request *request, Sandbox *named, Error *err) {
    PortToken token;
    if (str_equal(url_path(request->head.target), STR("/health")))
        return e2b_is_paused(named) ? not_found(err) : 0; /* all that an id alone gives; it wakes nothing */
    if (is_signed(&request->head))
        return serve_signed(request, named, err);
    if (!token_find(&request->head, named, TOKEN_ACCESS, &token))
        return fail(err, ERR_UNAUTHENTICATED,
                    "this needs the sandbox's access token; connect to it with an API key");
    TRY(admit(request, named, &token, err));
    return envd_serve(request, err);
}

static bool is_public(const Sandbox *sandbox, uint16_t port) {
    return sandbox->node->config->public_ports && e2b_made(sandbox) && port != INTERPRETER_PORT &&
           port != BROWSER_PORT &&
           !json_is_false(json_object_get(e2b_setting(sandbox, "network"), "allowPublicTraffic"));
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

static int serve_port(Request *request, Sandbox *sandbox, uint16_t port, Error *err) {
    HttpHead *head = &request->head;
    PortToken token = {};
    _buf_ Buf cookies = {};
    /* Only on its own host name, as a page on the API's origin could use the API as whoever looks at it. */
    bool is_open = is_public(sandbox, port) && port_is_addressed(head);
    if (!token_find(head, sandbox, TOKEN_TRAFFIC, &token) &&
        !token_find(head, sandbox, TOKEN_ACCESS, &token) && !is_open)
        return fail(err, -EACCES,
                    "this port is not public; send the sandbox's traffic token as E2B-Traffic-Access-Token");
    TRY(admit(request, sandbox, &token, err));

    Str key = http_field(head, STR("X-API-Key"));
    if (str_strip_prefix(&key, STR(E2B_KEY_PREFIX)) || str_strip_prefix(&key, STR(KEY_PREFIX)))
        http_remove_field(head, STR("X-API-Key"));
    tokens_remove(head, sandbox);
    port_find_token(head, json_text(sandbox->spec.json, "port_secret"), port, &token, &cookies);
    mask_host(head, json_str(json_object_get(e2b_setting(sandbox, "network"), "maskRequestHost")), port);
    if (port == INTERPRETER_PORT)
        interpreter_brief(head, sandbox);
    return port_forward(request, sandbox, port, buf_str(&cookies), err);
}

int e2b_serve_sandbox(Request *request, Error *err) {
    Target target;
    request->error_shape = traffic_error_shape;
    if (!find_target(&request->head, &target))
        return serve_signed(request, NULL, err);
    _sandbox_ Sandbox *sandbox = node_find_by_id(request->node, target.id);
    if (is_gone(sandbox))
        return not_found(err);
    return target.port == ENVD_PORT ? serve_envd(request, sandbox, err)
                                    : serve_port(request, sandbox, target.port, err);
}
