#include "api/router.h"

#include "async/socket.h"
#include "http/url.h"

#define BODY_TIMEOUT (30 * SEC)
#define MAX_JSON_BODY (4 * MIB)

enum {
    MAX_JSON_VALUES = 128 * 1024 /* as each takes far more memory than its text */
};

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
    _buf_ Buf methods = {}, allowed = {};
    for (const Route *route = routes; route->method; route++) {
        if (!path_matches(str_from(route->path), path, &request->parameters))
            continue;
        if (str_equal(request->head.method, str_from(route->method))) {
            *ret = route;
            return 0;
        }
        buf_printf(&methods, "%s%s", buf_len(&methods) ? " or " : "", route->method);
        buf_printf(&allowed, "%s%s", buf_len(&allowed) ? ", " : "", route->method);
    }
    if (buf_len(&methods)) {
        http_add_field(&request->extra, STR("Allow"), http_keep(&request->extra, buf_str(&allowed)));
        return fail(err, ERR_METHOD_NOT_ALLOWED, "%.*s does not take that method; use %s", STR_ARG(path),
                    buf_cstr(&methods));
    }
    if (request->error_shape)
        return fail(err, -EOPNOTSUPP, "Airlock does not support %.*s; docs/guides/e2b.md lists what it does",
                    STR_ARG(path));
    return fail(err, -ENOENT, "there is no route %.*s; /v1/openapi.json lists the routes", STR_ARG(path));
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
    if (str_equal(request->head.method, STR("GET")) && request->body.state != BODY_DONE)
        return fail(err, -EINVAL, "a GET takes no body; send none");
    TRY(request_read_body(request, MAX_JSON_BODY, text, after(BODY_TIMEOUT), err));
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

/* The handler gets a fiber of its own, so that it can be cancelled without cancelling the connection's. */
static int handle_while_connected(Request *request, const Route *route, Error *err) {
    Handling handling = {.request = request, .route = route, .err = err};
    _group_ FiberGroup watcher = {};
    fiber_spawn(&handling.handler, run_handler, &handling);
    fiber_spawn(&watcher, watch_for_hangup, &handling);
    fiber_group_wait_below(&handling.handler, 1, NEVER);
    fiber_group_stop(&handling.handler);
    return handling.result;
}

int router_run(Request *request, const Route *route, Error *err) {
    TRY(request_continue(request));
    if (!(route->flags & ROUTE_STREAMS_BODY))
        TRY(read_json(request, err));
    return route->flags & ROUTE_HALF_CLOSES ? route->handle(request, err)
                                            : handle_while_connected(request, route, err);
}
