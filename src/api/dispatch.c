#include "api/dispatch.h"

#include "api/console/pages.h"
#include "api/e2b/conventions.h"
#include "api/e2b/routes.h"
#include "api/e2b/traffic.h"
#include "api/forward.h"
#include "api/port_access.h"
#include "api/router.h"
#include "api/v1/v1.h"
#include "base/log.h"
#include "http/url.h"

#define IDLE_TIMEOUT (5 * MINUTE)
#define HEAD_TIMEOUT (10 * SEC)

/* An Authorization header of another scheme counts as a key that is not valid. */
static int authenticate_key(Request *request, Error *err) {
    Credentials credentials = {request->client->role,
                               .tenant = http_field(&request->head, STR("Airlock-Tenant"))};
    Str authorization = http_field(&request->head, STR("Authorization")), scheme, key;
    if (authorization.ptr) {
        bool is_bearer =
            str_cut(authorization, ' ', &scheme, &key) && str_equal_nocase(scheme, STR("Bearer"));
        credentials.key = is_bearer && str_trim(key).len ? str_trim(key) : STR("");
    }
    return service_authenticate(request->service, &credentials, &request->caller, err);
}

static int authenticate_console(Request *request, const Route *route, Error *err) {
    Client *client = request->client;
    TRY(console_token_check(&client->server->console_tokens, &request->head, route->path, &request->caller,
                            &request->console, err));
    STR_COPY(client->session, str_from(request->console.id));
    return request->caller.key
               ? 0
               : request_count_connection(request, request->caller.tenant, client->session, err);
}

/* The service checks the role again for each operation. This check comes before the body is read. */
static int authorize(Request *request, const Route *route, Error *err) {
    const Caller *caller = &request->caller;
    request->client->session[0] = '\0';
    TRY(console_token_is_present(&request->head) ? authenticate_console(request, route, err)
                                                 : authenticate_key(request, err));
    if (caller->key)
        TRY(request_count_connection(request, caller->tenant, caller_key_id(caller), err));

    const char *e2b_cure = route->roles & ROLE_AGENT
                               ? "get an agent's key with `airlock e2b env --role agent`"
                               : E2B_GET_ADMIN_KEY;
    return caller_require(caller, route->roles, request->error_shape ? e2b_cure : NULL, err);
}

static int dispatch(Request *request, Error *err) {
    const Route *route;
    TRY(request_read_head(request, after(HEAD_TIMEOUT), err));
    if (e2b_is_for_sandbox(request))
        return e2b_serve_sandbox(request, err);
    if (port_is_addressed(&request->head))
        return port_proxy(request, err);
    if (console_is_addressed(&request->head))
        return console_serve(request, err);

    if (console_token_is_present(&request->head) &&
        !console_token_is_known(&request->client->server->console_tokens, &request->head)) {
        _free_ char *pin = console_request_pin(&request->head);
        if (TRY(request_forward(request, pin, err)))
            return 0;
    }

    TRY(router_find(request, e2b_select_routes(request) ?: v1_routes, &route, err));
    TRY(authorize(request, route, err));
    return router_run(request, route, err);
}

/* A GET that succeeds is only counted. Queries are not logged, as they hold tokens and guests' paths. */
static void log_request(const Request *request, const Error *failure) {
    Server *server = request->client->server;
    server->responses[request->status / 100]++;
    if ((!failure && str_equal(request->head.method, STR("GET"))) || !rate_limit_try(&server->request_log))
        return;
    log_record("request",
               json_pack("{so, so, si, ss, ss, sO*, ss*}", "method",
                         json_sanitized(str_head(request->head.method, 32)), "path",
                         json_sanitized(str_head(url_path(request->head.target), 256)), "status",
                         request->status, "tenant", request->caller.tenant, "caller",
                         role_name(request->caller.role), "key", json_object_get(request->caller.key, "name"),
                         "error", failure ? failure->message : NULL));
}

/* Returns whether the connection can carry another request. */
static bool serve_request(Client *client) {
    _cleanup_(request_free) Request request = {.client = client, .service = client->server->service};
    Error err = {};
    int r = dispatch(&request, &err);

    /* A server that is stopping just hangs up, which tells a client to come back. */
    if (r == -ECANCELED || (r < 0 && service_is_stopping(request.service)))
        return false;

    /* Only a client that has been authenticated may keep its connection. */
    request.head.keep_alive &= request.guest || request.caller.role & MAY_READ;
    int sent = respond_end(&request, r, &err);
    client->server->refusals += r == ERR_HOST_FULL;
    log_request(&request, r < 0 ? &err : NULL);
    if (sent >= 0 && !request.head.keep_alive)
        conn_linger(&client->conn);
    return sent >= 0 && request.head.keep_alive;
}

void dispatch_requests(Client *client) {
    Conn *conn = &client->conn;
    for (usec_t idle = client->role == ROLE_NOBODY ? HEAD_TIMEOUT : IDLE_TIMEOUT; fiber_maybe_yield() == 0;
         idle = client->lease ? NEVER : IDLE_TIMEOUT)
        if ((buf_len(&conn->in) == 0 && conn_fill(conn, after(idle)) <= 0) || !serve_request(client))
            return;
}
