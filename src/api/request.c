#include "api/request.h"

#include "http/url.h"
#include "http/websocket.h"
#include "service/templates.h"

#define WRITE_TIMEOUT (1 * MINUTE)
#define BODY_STALL (10 * MINUTE)

/* The codes are part of the API, and programs act on them. Messages are for people, and may change. */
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

static int explain_timeout(int result, Error *err) {
    return result == -ETIMEDOUT
               ? fail(err, ERR_REQUEST_TIMEOUT, "timed out while reading the request; send it without pauses")
               : result;
}

int request_read_head(Request *request, usec_t deadline, Error *err) {
    TRY(explain_timeout(http_read_request(&request->client->conn, &request->head, deadline, err), err));
    request->body = http_body_start(&request->head);
    return 0;
}

int request_read_body(Request *request, size_t limit, Buf *body, usec_t deadline, Error *err) {
    return explain_timeout(http_read_body(&request->client->conn, &request->body, limit, body, deadline, err),
                           err);
}

void request_free(Request *request) {
    guest_close(request->guest);
    caller_free(&request->caller);
    http_head_free(&request->head);
    http_head_free(&request->extra);
    http_body_free(&request->body);
    strv_free(&request->parameters);
    json_decref(request->json);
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

/* Some generated clients read no other type of stream than plain bytes, so a client may ask for that. */
int respond_begin(Request *request, Str content_type) {
    _head_ HttpHead head = {.status = 200, .framing = stream_framing(request)};
    Str bytes = STR("application/octet-stream");
    bool wants_bytes = str_equal(http_field(&request->head, STR("Accept")), bytes);
    fill_head(request, &head, wants_bytes ? bytes : content_type);
    request->streaming = true;
    return http_send_head(&request->client->conn, &head, after(WRITE_TIMEOUT));
}

/* There is no timeout, since a slow reader delays only its own response. */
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
        return result; /* the connection is cut, so that the client does not take the stream as complete */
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
           !str_equal_nocase(buf_str(&text), STR("false")) && !str_equal(buf_str(&text), STR("0"));
}

json_t *query_values(const Request *request, const char *name) {
    json_t *values = json_array();
    _buf_ Buf value = {};
    for (Str query = url_query(request->head.target); url_query_next(&query, str_from(name), &value);
         buf_clear(&value))
        json_array_append_new(values, json_stringn_nocheck(buf_str(&value).ptr, buf_len(&value)));
    return values;
}

int request_parse_terminal_size(json_t *size, TerminalSize *ret, Error *err) {
    int rows = 24, columns = 80;
    TRY(json_extract(size, err, "{s?i, s?i !}", "rows", &rows, "columns", &columns));
    if (rows < 1 || rows > UINT16_MAX || columns < 1 || columns > UINT16_MAX)
        return fail(err, -EINVAL, "the terminal's size is out of range; give 1 to 65535 rows and columns");
    *ret = (TerminalSize){(uint16_t)rows, (uint16_t)columns};
    return 0;
}

int request_guest(const Request *request, GuestHandle **ret, Error *err) {
    return service_open_guest(&request->caller, request_id(request), GUEST_WAKE, ret, err);
}

int request_create_sandbox(const Request *request, CreateRequest create, Creation **ret, Error *err) {
    create.idempotency_key = http_field(&request->head, STR("Idempotency-Key"));
    create.original = request->json;
    return service_create_sandbox(&request->caller, &create, ret, err);
}

/* Returns 0 at the end of the body. */
static int read_piece(Request *request, Str *ret, Error *err) {
    return http_read_piece(&request->client->conn, &request->body, ret, after(BODY_STALL), err);
}

int request_pass_body(Request *request, Call *call, Error *err) {
    for (Str piece; TRY(read_piece(request, &piece, err));)
        if (TRY(call_write(call, piece, NEVER, err)))
            break;
    return 0;
}

int request_upload_to_cache(Request *request, const Caller *caller, const char *key, Error *err) {
    _cache_upload_ CacheUpload *upload = NULL;
    TRY(service_begin_upload(caller, key, &upload, err));
    for (Str piece; TRY(read_piece(request, &piece, err));)
        TRY(cache_upload_write(upload, piece, err));
    return cache_upload_commit(upload, err);
}
