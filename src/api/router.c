#include "api/router.h"

#include "base/socket.h"
#include "http/url.h"

#define IDLE_TIMEOUT (5 * MINUTE)
#define HEAD_TIMEOUT (10 * SEC)
#define BODY_TIMEOUT (30 * SEC)
#define MAX_JSON_BODY (4 * MIB)

static void request_free(Request *request) {
    http_head_free(&request->head);
    http_body_free(&request->body);
    strv_free(&request->parameters);
    json_decref(request->json);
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

static int find_route(Request *request, const Route *routes, const Route **ret, Error *err) {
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
        return fail(err, -ENOTTY, "%.*s does not take that method; use %s", STR_ARG(path),
                    buf_cstr(&methods));
    return fail(err, -ENOENT, "there is no route %.*s; they all begin with /v1", STR_ARG(path));
}

static int too_slow(int result, Error *err) {
    return result == -ETIMEDOUT ? fail(err, -ETIME, "the request came too slowly; send it at once") : result;
}

static int read_json(Request *request, Error *err) {
    _buf_ Buf text = {};
    Conn *conn = &request->client->conn;
    TRY(too_slow(http_read_body(conn, &request->body, MAX_JSON_BODY, &text, after(BODY_TIMEOUT), err), err));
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

static int dispatch(Request *request, const Route *routes, Error *err) {
    Conn *conn = &request->client->conn;
    const Route *route;
    TRY(too_slow(http_read_request(conn, &request->head, after(HEAD_TIMEOUT), err), err));
    request->body = http_body_start(&request->head);
    TRY(find_route(request, routes, &route, err));
    if (route->flags & ROUTE_OPERATOR_ONLY && !request->caller->is_operator)
        return fail(err, -EACCES, "only the operator may do that; run it as root on the server's host");

    if (http_field_lists(&request->head, STR("Expect"), STR("100-continue")))
        TRY(http_send_head(conn, &(HttpHead){.status = 100}, after(HEAD_TIMEOUT)));
    if (!(route->flags & ROUTE_STREAMS_BODY))
        TRY(read_json(request, err));
    return handle_while_connected(request, route, err);
}

/* Whether the connection can carry another request. */
static bool serve_request(Client *client, const Route *routes) {
    _cleanup_(request_free)
        Request request = {.client = client, .fleet = client->fleet, .caller = &client->caller};
    Error err = {};
    int r = dispatch(&request, routes, &err);

    /* A server that stops just hangs up, which tells a client to come back. */
    if (r == -ECANCELED || (r < 0 && client->fleet->stopping))
        return false;
    if (respond_end(&request, r, &err) < 0)
        return false;
    if (!request.head.keep_alive)
        conn_linger(&client->conn);
    return request.head.keep_alive;
}

void router_serve(Client *client, const Route *routes) {
    Conn *conn = &client->conn;
    while (buf_len(&conn->in) > 0 || conn_fill(conn, client->leased ? NEVER : after(IDLE_TIMEOUT)) > 0)
        if (!serve_request(client, routes) || fiber_share() < 0)
            return;
}
