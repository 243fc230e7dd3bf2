#include "api/router.h"

#include "api/console/pages.h"
#include "api/e2b/routes.h"
#include "api/port_access.h"
#include "async/socket.h"
#include "base/log.h"
#include "http/url.h"

#define IDLE_TIMEOUT (5 * MINUTE)
#define HEAD_TIMEOUT (10 * SEC)
#define BODY_TIMEOUT (30 * SEC)
#define MAX_JSON_BODY (4 * MIB)

enum {
    MAX_JSON_VALUES = 128 * 1024 /* as each takes far more memory than its text */
};

static void request_free(Request *request) {
    http_head_free(&request->head);
    http_head_free(&request->extra);
    http_body_free(&request->body);
    strv_free(&request->parameters);
    json_decref(request->json);
    caller_free(&request->caller);
}

static bool path_matches(Str pattern, Str path, Strv *parameters) {
    strv_free(parameters);
    for (Str wanted, given; str_next(&pattern, '/', &wanted);) {
        if (!str_next(&path, '/', &given))
            return false;
        if (!str_strip_prefix(&wanted, STR("{"))) {
            if (!str_equal(wanted, given))
                return false;
            continue;
        }
        _buf_ Buf decoded = {};
        url_decode(&decoded, given);
        if (str_has(buf_str(&decoded), '\0') || !str_is_utf8(buf_str(&decoded)))
            return false;
        strv_add(parameters, buf_str(&decoded));
    }
    return path.len == 0;
}

int router_find(Request *request, const Route *routes, const Route **ret, Error *err) {
    Str path = url_path(request->head.target);
    _buf_ Buf methods = {};
    for (const Route *route = routes; route->method; route++) {
        if (!path_matches(str_from(route->path), path, &request->parameters))
            continue;
        if (str_equal(request->head.method, str_from(route->method))) {
            *ret = route;
            return 0;
        }
        buf_printf(&methods, "%s%s", buf_len(&methods) ? " or " : "", route->method);
    }
    if (buf_len(&methods))
        return fail(err, ERR_METHOD_NOT_ALLOWED, "%.*s does not take that method; use %s", STR_ARG(path),
                    buf_cstr(&methods));
    if (request->error_shape)
        return fail(err, -EOPNOTSUPP, "Airlock does not support %.*s; " E2B_SEE_DOCS, STR_ARG(path));
    return fail(err, -ENOENT, "there is no route %.*s; they all begin with /v1", STR_ARG(path));
}

static int too_slow(int result, Error *err) {
    return result == -ETIMEDOUT
               ? fail(err, ERR_REQUEST_TIMEOUT, "the request came too slowly; send it at once")
               : result;
}

static int check_json_limits(Str text, Error *err) {
    if (json_count_values(text) > MAX_JSON_VALUES)
        return fail(err, -E2BIG, "the body holds more than %d values; send fewer", MAX_JSON_VALUES);
    return json_check_depth(text, JSON_MAX_INPUT_DEPTH, err);
}

int router_parse_json(Str text, json_t **ret, Error *err) {
    TRY(check_json_limits(text, err));
    return json_parse_object(text, ret, err);
}

int router_read_json_text(Request *request, Buf *text, Error *err) {
    Conn *conn = &request->client->conn;
    if (str_equal(request->head.method, STR("GET")) && request->body.state != BODY_DONE)
        return fail(err, -EINVAL, "a GET takes no body; send none");
    TRY(too_slow(http_read_body(conn, &request->body, MAX_JSON_BODY, text, after(BODY_TIMEOUT), err), err));
    return check_json_limits(buf_str(text), err);
}

static int read_json(Request *request, Error *err) {
    _buf_ Buf text = {};
    TRY(router_read_json_text(request, &text, err));
    return json_parse_object(buf_len(&text) ? buf_str(&text) : STR("{}"), &request->json, err);
}

typedef struct {
    Request *request;
    const Route *route;
    FiberGroup handler;
    int result;
    Error *err;
} Handling;

static void run_handler(void *argument) {
    Handling *handling = argument;
    handling->result = handling->route->handle(handling->request, handling->err);
}

static void watch_for_hangup(void *argument) {
    Handling *handling = argument;
    if (socket_wait_hangup(handling->request->client->conn.fd) == 0)
        fiber_group_cancel(&handling->handler);
}

static int handle_while_connected(Request *request, const Route *route, Error *err) {
    Handling handling = {.request = request, .route = route, .err = err};
    _group_ FiberGroup watcher = {};
    fiber_spawn(&handling.handler, run_handler, &handling);
    fiber_spawn(&watcher, watch_for_hangup, &handling);
    fiber_group_wait_below(&handling.handler, 1, NEVER);
    fiber_group_stop(&handling.handler);
    return handling.result;
}

static int admit_visitor(Request *request, const Route *route, Error *err) {
    Client *client = request->client;
    TRY(console_token_check(&client->server->passes, &request->head, route->path, &request->caller,
                            &request->visit, err));
    STR_COPY(client->session, str_from(request->visit.session));
    return request->caller.key
               ? 0
               : request_count_connection(request, request->caller.tenant, client->session, err);
}

static int authorize(Request *request, const Route *route, Error *err) {
    Client *client = request->client;
    const Caller *caller = &request->caller;
    client->session[0] = '\0';
    if (console_token_is_present(&request->head))
        TRY(admit_visitor(request, route, err));
    else
        TRY(caller_identify(request->node, client->role, &request->head, &request->caller, err));
    if (caller->key)
        TRY(request_count_connection(request, caller->tenant, json_text(caller->key, "id"), err));
    if (route->roles & caller->role)
        return 0;
    if (caller->role == ROLE_NOBODY)
        return fail(err, ERR_UNAUTHENTICATED,
                    "this server needs an API key; put one in AIRLOCK_API_KEY, or send it as a bearer token");
    const char *cure = "ask an admin";
    if (route->roles == MAY_OPERATE)
        cure = "run it as root on the server's host";
    else if (request->error_shape)
        cure = route->roles & ROLE_AGENT ? "get an agent's key with `airlock e2b env --role agent`"
                                         : E2B_GET_ADMIN_KEY;
    return fail(err, -EACCES, "an %s may not do that; %s", role_name(caller->role), cure);
}

int router_run(Request *request, const Route *route, Error *err) {
    TRY(request_continue(request));
    if (!(route->flags & ROUTE_STREAMS_BODY))
        TRY(read_json(request, err));
    return route->flags & ROUTE_HALF_CLOSES ? route->handle(request, err)
                                            : handle_while_connected(request, route, err);
}

static int dispatch(Request *request, const Route *routes, Error *err) {
    const Route *route;
    TRY(too_slow(http_read_request(&request->client->conn, &request->head, after(HEAD_TIMEOUT), err), err));
    request->body = http_body_start(&request->head);
    if (e2b_is_for_sandbox(request))
        return e2b_serve_sandbox(request, err);
    if (port_is_addressed(&request->head))
        return port_proxy(request, err);
    if (console_is_addressed(&request->head))
        return console_serve(request, err);

    TRY(router_find(request, e2b_select_routes(request) ?: routes, &route, err));
    TRY(authorize(request, route, err));
    return router_run(request, route, err);
}

/* Reads that went well are only counted. Queries stay out, as they hold tokens and guests' paths. */
static void account_for(const Request *request, const Error *failure) {
    Server *server = request->client->server;
    server->responses[request->status / 100]++;
    if ((!failure && str_equal(request->head.method, STR("GET"))) || !rate_limit_try(&server->logged))
        return;
    log_record("request",
               json_pack("{so, so, si, ss, ss, sO*, ss*}", "method",
                         json_sanitized(str_head(request->head.method, 32)), "path",
                         json_sanitized(str_head(url_path(request->head.target), 256)), "status",
                         request->status, "tenant", request->caller.tenant, "caller",
                         role_name(request->caller.role), "key", json_object_get(request->caller.key, "name"),
                         "error", failure ? failure->message : NULL));
}

/* Whether the connection can carry another request. */
static bool serve_request(Client *client, const Route *routes) {
    _cleanup_(request_free) Request request = {.client = client, .node = &client->server->node};
    Error err = {};
    int r = dispatch(&request, routes, &err);

    /* A server that stops just hangs up, which tells a client to come back. */
    if (r == -ECANCELED || (r < 0 && request.node->stopping))
        return false;

    /* A stranger keeps no connection. */
    request.head.keep_alive &= request.sandbox || request.caller.role & MAY_READ;
    int sent = respond_end(&request, r, &err);
    account_for(&request, r < 0 ? &err : NULL);
    if (sent >= 0 && !request.head.keep_alive)
        conn_linger(&client->conn);
    return sent >= 0 && request.head.keep_alive;
}

void router_serve(Client *client, const Route *routes) {
    Conn *conn = &client->conn;
    for (usec_t idle = client->role == ROLE_NOBODY ? HEAD_TIMEOUT : IDLE_TIMEOUT; fiber_maybe_yield() == 0;
         idle = client->leased ? NEVER : IDLE_TIMEOUT)
        if ((buf_len(&conn->in) == 0 && conn_fill(conn, after(idle)) <= 0) || !serve_request(client, routes))
            return;
}
