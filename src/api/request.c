#include "api/request.h"

#include "http/url.h"
#include "http/websocket.h"
#include "sandbox/lifecycle.h"

#define WRITE_TIMEOUT (1 * MINUTE)
#define INPUT_STALL (10 * MINUTE)

/* Codes are a promise: a program may act on them. Messages are for people. */
static const struct ErrorKind {
    int result;
    unsigned status;
    const char *code;
    bool retryable;
} error_kinds[] = {
    {-EIO, 500, "internal", false}, /* and whatever is not listed */

    {ERR_UNKNOWN_USER, 400, "invalid", false},
    {ERR_UNAUTHENTICATED, 401, "unauthenticated", false},
    {ERR_METHOD_NOT_ALLOWED, 405, "method_not_allowed", false},
    {ERR_REQUEST_TIMEOUT, 408, "request_timeout", true},
    {ERR_DAMAGED, 409, "damaged", false},
    {ERR_INCOMPATIBLE, 409, "incompatible", false},
    {ERR_LIMIT_REACHED, 409, "limit_reached", false},
    {ERR_NOT_RUNNING, 409, "not_running", false},
    {ERR_QUOTA_EXCEEDED, 429, "quota_exceeded", true},
    {ERR_HEADERS_TOO_LARGE, 431, "too_large", false},
    {ERR_PORT_CLOSED, 502, "port_closed", true},
    {ERR_HOST_FULL, 503, "host_full", true},
    {ERR_NOT_SET_UP, 503, "not_set_up", false},
    {ERR_UNAVAILABLE, 503, "unavailable", true},

    {-EBADMSG, 400, "invalid", false},
    {-ECONNRESET, 400, "invalid", false},
    {-EINVAL, 400, "invalid", false},
    {-EISDIR, 400, "invalid", false},
    {-ELOOP, 400, "invalid", false},
    {-ENAMETOOLONG, 400, "invalid", false},
    {-ENOTDIR, 400, "invalid", false},
    {-ERANGE, 400, "invalid", false},
    {-EXDEV, 400, "invalid", false},
    {-EACCES, 403, "forbidden", false},
    {-EPERM, 403, "forbidden", false},
    {-ENOENT, 404, "not_found", false},
    {-ESRCH, 404, "not_found", false},
    {-EEXIST, 409, "conflict", false},
    {-ENOTEMPTY, 409, "conflict", false},
    {-EPIPE, 409, "closed", false},
    {-E2BIG, 413, "too_large", false},
    {-EFBIG, 413, "too_large", false},
    {-EMSGSIZE, 413, "too_large", false},
    {-EOPNOTSUPP, 501, "unsupported", false},
    {-EAGAIN, 503, "busy", true},
    {-ENOMEM, 503, "host_full", true},
    {-ECANCELED, 503, "unavailable", true},
    {-ECONNREFUSED, 503, "unavailable", true},
    {-ENOTCONN, 503, "unavailable", true},
    {-ETIMEDOUT, 504, "timeout", true},
    {-EDQUOT, 507, "disk_full", true},
    {-ENOSPC, 507, "disk_full", true},
};

static const struct ErrorKind *classify(int result) {
    FOR_EACH(kind, error_kinds)
        if (kind->result == result)
            return kind;
    return &error_kinds[0];
}

static void fill_head(Request *request, HttpHead *head, Str content_type) {
    /* What is left of an unread body would be taken for the next request. */
    request->head.keep_alive &= request->body.state == BODY_DONE;
    if (!request->head.keep_alive)
        http_add_field(head, STR("Connection"), STR("close"));
    if (content_type.len)
        http_add_field(head, STR("Content-Type"), content_type);
    http_add_field(head, STR("X-Content-Type-Options"), STR("nosniff"));
    /* A guest chooses what its files hold, and none may run as a page of the API's origin. */
    http_add_field(head, STR("Content-Security-Policy"), STR("sandbox"));
    if (head->status == 401)
        http_add_field(head, STR("WWW-Authenticate"), STR("Bearer"));
    if (head->status == 429 || head->status == 503)
        http_add_field(head, STR("Retry-After"), STR("1"));
    FOR_EACH_OF(field, request->extra.fields, request->extra.n_fields)
        http_add_field(head, field->name, field->value);
    request->status = head->status;
}

int respond(Request *request, unsigned status, json_t *body) {
    _head_ HttpHead head = {.status = status};
    _buf_ Buf text = {};
    if (body && !str_equal(request->head.method, STR("HEAD"))) {
        json_append(&text, body);
        buf_append(&text, STR("\n"));
    }
    json_decref(body);
    fill_head(request, &head, buf_len(&text) ? STR("application/json") : STR(""));
    return http_send(&request->client->conn, &head, buf_str(&text), after(WRITE_TIMEOUT));
}

static HttpFraming stream_framing(const Request *request) {
    return request->head.is_http10 ? HTTP_UNTIL_CLOSE : HTTP_CHUNKED;
}

int respond_begin(Request *request, Str content_type) {
    _head_ HttpHead head = {.status = 200, .framing = stream_framing(request)};
    fill_head(request, &head, content_type);
    request->streaming = true;
    return http_send_head(&request->client->conn, &head, after(WRITE_TIMEOUT));
}

/* A slow reader holds up its own response for as long as it likes. */
int respond_bytes(Request *request, Str bytes) {
    return http_send_piece(&request->client->conn, stream_framing(request), bytes, NEVER);
}

int respond_line(Request *request, json_t *line) {
    _buf_ Buf text = {};
    json_append(&text, line);
    json_decref(line);
    buf_append(&text, STR("\n"));
    if (!request->streaming)
        TRY(respond_begin(request, STR(JSON_LINES)));
    request->streams_lines = true;
    return respond_bytes(request, buf_str(&text));
}

static json_t *describe_error(int result, const Error *err) {
    const struct ErrorKind *kind = classify(result);
    return json_pack("{ss, ss, sb}", "code", kind->code, "message", error_message(result, err), "retryable",
                     kind->retryable);
}

json_t *error_event(int result, const Error *err) {
    return json_pack("{ss, so}", "event", "error", "error", describe_error(result, err));
}

static int end_stream(Request *request, int result, const Error *err) {
    _buf_ Buf trailers = {};
    if (result < 0 && !err->message[0])
        return result;
    if (result < 0 && request->streams_lines)
        TRY(respond_line(request, error_event(result, err)));
    else if (result < 0 && http_field_lists(&request->head, STR("TE"), STR("trailers")))
        buf_printf(&trailers, "Airlock-Error: %s\r\n", err->message);
    else if (result < 0)
        return result; /* a stream that cannot carry the error is cut, so that it is not taken for whole */
    return http_send_end(&request->client->conn, stream_framing(request), buf_str(&trailers), NEVER);
}

int respond_end(Request *request, int result, const Error *err) {
    if (request->streaming)
        return end_stream(request, result, err);
    if (request->status)
        return result;
    if (result >= 0)
        return respond(request, 204, NULL);
    unsigned status = classify(result)->status;
    json_t *body = request->error_shape ? request->error_shape(&status, result, error_message(result, err))
                                        : json_pack("{so}", "error", describe_error(result, err));
    return respond(request, status, body);
}

int request_count_connection(Request *request, const char *tenant, const char *key, Error *err) {
    int r = client_count_against(request->client, tenant, key, err);
    request->head.keep_alive &= r >= 0;
    return r;
}

void request_take_over(Request *request) {
    request->status = 101;
    request->head.keep_alive = false;
}

int request_require_websocket(const Request *request, Error *err) {
    const HttpHead *head = &request->head;
    if (!websocket_has_upgrade_fields(head) || !http_field(head, STR("Sec-WebSocket-Key")).ptr ||
        !http_field_lists(head, STR("Sec-WebSocket-Version"), STR("13")))
        return fail(err, -EINVAL, "this route is a WebSocket; connect with a WebSocket client");
    return 0;
}

int request_accept_websocket(Request *request, Error *err) {
    _head_ HttpHead head = {.status = 101};
    _buf_ Buf accept = {};
    TRY(request_require_websocket(request, err));
    websocket_accept_value(http_field(&request->head, STR("Sec-WebSocket-Key")), &accept);
    websocket_set_upgrade_fields(&head);
    http_add_field(&head, STR("Sec-WebSocket-Accept"), buf_str(&accept));
    request_take_over(request);
    return http_send_head(&request->client->conn, &head, NEVER);
}

int request_continue(Request *request) {
    if (!http_field_lists(&request->head, STR("Expect"), STR("100-continue")))
        return 0;
    return http_send_head(&request->client->conn, &(HttpHead){.status = 100}, after(WRITE_TIMEOUT));
}

int request_pass_body(Request *request, Call *call, Buf *result, Error *err) {
    int answered = 0;
    for (Str piece; !answered && TRY(http_read_piece(&request->client->conn, &request->body, &piece,
                                                     after(INPUT_STALL), err));)
        answered = TRY(call_send(call, MSG_DATA, piece, err));
    if (!answered)
        TRY(call_send(call, MSG_END, STR(""), err));
    return call_finish(call, result, NEVER, err);
}

int query_number(const Request *request, const char *name, uint64_t *ret, Error *err) {
    _buf_ Buf text = {};
    if (url_query_get(request->head.target, str_from(name), &text) &&
        str_to_u64(buf_str(&text), INT64_MAX, ret) < 0)
        return fail(err, -EINVAL, "\"%s\" is not a whole number; give digits only", name);
    return 0;
}

bool query_flag(const Request *request, const char *name) {
    _buf_ Buf text = {};
    return url_query_get(request->head.target, str_from(name), &text) &&
           !str_equal(buf_str(&text), STR("false")) && !str_equal(buf_str(&text), STR("0"));
}

int request_sandbox(const Request *request, Sandbox **ret, Error *err) {
    const char *wanted = request->parameters.items[0];
    TRY(node_find(request->node, request->caller.tenant, wanted, ret, err));
    return caller_sees(&request->caller, (*ret)->spec.json) ? 0 : node_no_such_sandbox(wanted, err);
}

int request_started_sandbox(const Request *request, Sandbox **ret, Error *err) {
    TRY(request_sandbox(request, ret, err));
    return sandbox_await_start(*ret, err);
}

int request_running_sandbox(const Request *request, Sandbox **ret, Error *err) {
    TRY(request_sandbox(request, ret, err));
    if (!(request->caller.role & MAY_USE) && ((*ret)->state != SANDBOX_RUNNING || (*ret)->is_stopping_guest))
        return fail(err, ERR_NOT_RUNNING,
                    "the sandbox is not running, and an %s may not wake it; ask an admin",
                    role_name(request->caller.role));
    return sandbox_wake(*ret, err);
}

int request_lease(Request *request, Sandbox *sandbox, Error *err) {
    Client *client = request->client;
    if (!sandbox->spec.leased)
        return fail(err, -EINVAL, "this sandbox needs no lease; it was not created with \"leased\"");
    if (client->leased && client->leased != sandbox && !client->leased->remove_requested)
        return fail(err, -EEXIST, "this connection holds a lease already; use another connection");
    if (client->leased != sandbox) {
        sandbox_unref(client->leased);
        client->leased = sandbox_ref(sandbox);
        sandbox_lease(sandbox);
    }
    return 0;
}
