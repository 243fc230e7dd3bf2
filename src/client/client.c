#include "client/client.h"

#include <unistd.h>

#include "async/socket.h"
#include "base/alloc.h"
#include "base/home.h"
#include "base/log.h"
#include "client/autostart.h"
#include "client/endpoint.h"
#include "http/url.h"

#define START_TIMEOUT (2 * MINUTE)
#define RECONNECT_TIMEOUT (1 * MINUTE)
#define RETRY_PAUSE (50 * MSEC)
#define MAX_REPLY (256 * MIB)

void client_close(ApiClient *client) {
    conn_close(&client->conn);
    http_head_free(&client->response);
    http_body_free(&client->body);
    buf_free(&client->lines);
}

char *api_path(const char *pattern, ...) {
    _buf_ Buf path = {};
    va_list args;
    va_start(args, pattern);
    for (const char *placeholder; (placeholder = strstr(pattern, "{}")); pattern = placeholder + 2) {
        buf_append(&path, (Str){pattern, (size_t)(placeholder - pattern)});
        url_encode(&path, str_from(va_arg(args, const char *)));
    }
    va_end(args);
    return xasprintf("%s%s", buf_cstr(&path), pattern);
}

int client_connection_lost(int result, Error *err) {
    if (result == -ECANCELED)
        return fail(err, result, "interrupted");
    return fail(err, -ECONNRESET, "the connection to the server was lost; `airlock doctor` may say why");
}

int client_error_from_reply(const json_t *reply, Error *err) {
    const json_t *error = json_object_get(reply, "error");
    const char *code = json_text(error, "code");
    return fail(err,
                streq(code, "not_found")      ? -ENOENT
                : streq(code, "cannot_start") ? ERR_CANNOT_START
                                              : ERR_REFUSED,
                "%s",
                error ? json_text(error, "message") : "the server refused the request and gave no reason");
}

static int read_text(ApiClient *client, Buf *out, Error *err) {
    int r = http_read_body(&client->conn, &client->body, MAX_REPLY, out, NEVER, NULL);
    return r < 0 ? client_connection_lost(r, err) : 0;
}

int client_read_json(ApiClient *client, json_t **ret, Error *err) {
    _buf_ Buf text = {};
    TRY(read_text(client, &text, err));
    return ret ? json_parse_object(buf_str(&text), ret, err) : 0;
}

int client_check_event(const json_t *event, Error *err) {
    return streq(json_text(event, "event"), "error") ? client_error_from_reply(event, err) : 0;
}

/* A server may answer and hang up before it has read it all, so the read that follows reports a failed write.
 */
static int unless_cancelled(int result, Error *err) {
    return result == -ECANCELED ? client_connection_lost(result, err) : 0;
}

int client_begin(ApiClient *client, HttpHead *request, Error *err) {
    _buf_ Buf storage = {};
    TRY(endpoint_add_headers(request, &storage, err));
    http_add_field(request, STR("TE"), STR("trailers"));
    http_head_free(&client->response);
    http_body_free(&client->body);
    buf_clear(&client->lines);
    return unless_cancelled(http_send_head(&client->conn, request, NEVER), err);
}

static int await_response(ApiClient *client, usec_t deadline, Error *err) {
    int r = http_read_response(&client->conn, STR("GET"), &client->response, deadline, NULL);
    if (r == -ETIMEDOUT && deadline != NEVER)
        return fail(err, r, "the server has not answered for %d minutes; its log may say why",
                    (int)(START_TIMEOUT / MINUTE));
    if (r < 0)
        return client_connection_lost(r, err);
    client->body = http_body_start(&client->response);
    if (client->response.status < 300)
        return 0;

    json_auto_t *reply = NULL;
    client_read_json(client, &reply, NULL);
    return client_error_from_reply(reply, err);
}

int client_await_response(ApiClient *client, Error *err) {
    return await_response(client, NEVER, err);
}

int client_send(ApiClient *client, const char *method, const char *path, Str body, Error *err) {
    _head_ HttpHead request = {
        .method = str_from(method), .target = str_from(path), .framing = HTTP_SIZED, .length = body.len};
    TRY(client_begin(client, &request, err));
    TRY(unless_cancelled(conn_write(&client->conn, body, NEVER), err));
    return client_await_response(client, err);
}

int client_begin_upload(ApiClient *client, const char *method, const char *path, Error *err) {
    _head_ HttpHead request = {.method = str_from(method), .target = str_from(path), .framing = HTTP_CHUNKED};
    return client_begin(client, &request, err);
}

int client_send_piece(ApiClient *client, Str piece, Error *err) {
    if (conn_is_idle(&client->conn) && http_send_piece(&client->conn, HTTP_CHUNKED, piece, NEVER) == 0)
        return 0;
    return client_await_response(client, err) ?: client_connection_lost(0, err);
}

int client_end_upload(ApiClient *client, Error *err) {
    TRY(unless_cancelled(http_send_end(&client->conn, HTTP_CHUNKED, STR(""), NEVER), err));
    return client_await_response(client, err);
}

int client_read_piece(ApiClient *client, Str *ret, Error *err) {
    int r = http_read_piece(&client->conn, &client->body, ret, NEVER, NULL);
    if (r != 0)
        return r < 0 ? client_connection_lost(r, err) : 0;
    Str trailer = buf_str(&client->body.trailers);
    *ret = STR("");
    if (str_strip_prefix(&trailer, STR("Airlock-Error: ")) && str_strip_suffix(&trailer, STR("\r\n")))
        return fail(err, ERR_REFUSED, "%.*s", (int)trailer.len, trailer.ptr);
    return 0;
}

int client_send_json(ApiClient *client, const char *method, const char *path, json_t *body, Error *err) {
    _buf_ Buf text = {};
    if (body)
        json_append(&text, body);
    json_decref(body);
    return client_send(client, method, path, buf_str(&text), err);
}

int client_read_line(ApiClient *client, json_t **ret, Error *err) {
    Str line, rest, piece;
    while (!str_cut(buf_str(&client->lines), '\n', &line, &rest)) {
        TRY(line.len > MAX_REPLY ? client_connection_lost(0, err) : client_read_piece(client, &piece, err));
        if (piece.len == 0)
            return 0;
        buf_append(&client->lines, piece);
    }
    json_auto_t *object = NULL;
    TRY(json_parse_object(line, &object, err));
    buf_consume(&client->lines, line.len + 1);
    TRY(client_check_event(object, err));
    *ret = TAKE(object);
    return 1;
}

int client_read_lines(ApiClient *client, json_t **ret, Error *err) {
    json_auto_t *lines = json_array();
    for (json_t *line; TRY(client_read_line(client, &line, err));)
        json_array_append_new(lines, line);
    *ret = TAKE(lines);
    return 0;
}

int client_call(ApiClient *client, const char *method, const char *path, json_t *body, json_t **ret,
                Error *err) {
    TRY(client_send_json(client, method, path, body, err));
    return client_read_json(client, ret, err);
}

/* Connects, and makes one request: a server that is exiting may accept a connection and then drop it, but one
 * that answers stays up. Fails as endpoint_connect() does. */
static int connect_and_check(ApiClient *client, Error *err) {
    json_auto_t *status = NULL;
    TRY(endpoint_connect(&client->conn, err));
    if (endpoint_is_anonymous())
        return 0; /* such a connection carries only one request */
    _head_ HttpHead request = {.method = STR("GET"), .target = STR("/v1"), .framing = HTTP_SIZED};
    int r = client_begin(client, &request, err) ?: await_response(client, after(START_TIMEOUT), err) ?: client_read_json(client, &status, err);
    if (r >= 0)
        client->is_background = json_is_true(json_object_get(status, "background"));
    return r == -ECONNRESET ? -ENOENT : r;
}

int client_connect_existing(ApiClient *client, Error *err) {
    int r = connect_and_check(client, err);
    return r == -ECONNREFUSED ? -ENOENT : r;
}

int client_connect(ApiClient *client, Error *err) {
    for (usec_t deadline = after(START_TIMEOUT);;) {
        int r = client_connect_existing(client, err);
        if (r != -ENOENT || geteuid() != 0 || endpoint_url() || clock_now() > deadline)
            return r;
        client->started_server = TRY(autostart_server(err));
        if (!client->started_server)
            TRY(fiber_sleep(RETRY_PAUSE));
    }
}

int client_reconnect(ApiClient *client, Error *err) {
    for (usec_t deadline = after(RECONNECT_TIMEOUT);;) {
        TRY(fiber_sleep(RETRY_PAUSE));
        int r = connect_and_check(client, err);

        /* It crashed rather than being shut down, and no service manager will bring it back. */
        if (r == -ECONNREFUSED && client->is_background && geteuid() == 0)
            TRY(autostart_server(err));
        if ((r != -ENOENT && r != -ECONNREFUSED) || clock_now() > deadline)
            return r;
    }
}

int client_open_tunnel(ApiClient *client, const char *path, Error *err) {
    _head_ HttpHead request = {.method = STR("GET"), .target = str_from(path)};
    http_add_field(&request, STR("Connection"), STR("Upgrade"));
    http_add_field(&request, STR("Upgrade"), STR("tcp"));
    TRY(client_connect_existing(client, err));
    TRY(client_begin(client, &request, err));
    return client_await_response(client, err);
}

int client_stop_server(ApiClient *client, Error *err) {
    pid_t holder = home_lock_holder();
    TRY(client_call(client, "POST", "/v1/shutdown", NULL, NULL, err));
    return await_server_exit(holder, NULL, NULL, err);
}

int api_call(const char *method, const char *path, json_t *body, json_t **ret, Error *err) {
    json_auto_t *owned = body;
    _client_ ApiClient client = API_CLIENT_CLOSED;
    TRY(client_connect(&client, err));
    return client_call(&client, method, path, TAKE(owned), ret, err);
}

int api_get_text(const char *path, Buf *out, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    TRY(client_connect(&client, err));
    TRY(client_send(&client, "GET", path, STR(""), err));
    return read_text(&client, out, err);
}

int api_list(const char *path, const char *name, json_t **ret, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    json_auto_t *all = json_array(), *page = NULL;
    TRY(client_connect(&client, err));
    do {
        _free_ char *cursor = api_path("after={}", json_text(page, "next")),
                    *target = xasprintf("%s%s", path, cursor);
        json_decref(TAKE(page));
        TRY(client_call(&client, "GET", target, NULL, &page, err));
        json_array_extend(all, json_object_get(page, name));
    } while (*json_text(page, "next"));
    *ret = TAKE(all);
    return 0;
}

int api_delete_each(const char *pattern, const Strv *names, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    int status = 0;
    TRY(client_connect(&client, err));
    for (size_t i = 0; i < names->count; i++) {
        _free_ char *path = api_path(pattern, names->items[i]);
        if (client_call(&client, "DELETE", path, NULL, NULL, err) < 0) {
            log_line("%s", err->message);
            status = 1;
        }
    }
    return status;
}
