#include "cli/client.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/home.h"
#include "base/socket.h"
#include "cli/autostart.h"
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
    for (const char *hole; (hole = strstr(pattern, "{}")); pattern = hole + 2) {
        buf_append(&path, (Str){pattern, (size_t)(hole - pattern)});
        url_encode(&path, str_from(va_arg(args, const char *)));
    }
    va_end(args);
    return xasprintf("%s%s", buf_cstr(&path), pattern);
}

static int lost(int result, Error *err) {
    if (result == -ECANCELED)
        return fail(err, result, "interrupted");
    return fail(err, -ECONNRESET, "the connection to the server was lost; `airlock doctor` may say why");
}

static int refusal(const json_t *reply, Error *err) {
    const json_t *error = json_object_get(reply, "error");
    return fail(err, streq(json_text(error, "code"), "not_found") ? -ENOENT : -EREMOTEIO, "%s",
                error ? json_text(error, "message") : "the server refused the request and gave no reason");
}

int client_read_json(ApiClient *client, json_t **ret, Error *err) {
    _buf_ Buf text = {};
    int r = http_read_body(&client->conn, &client->body, MAX_REPLY, &text, NEVER, NULL);
    if (r < 0)
        return lost(r, err);
    return ret ? json_parse_object(buf_str(&text), ret, err) : 0;
}

int client_send(ApiClient *client, const char *method, const char *path, Str body, Error *err) {
    _head_ HttpHead request = {.method = str_from(method), .target = str_from(path)};
    http_add_field(&request, STR("Host"), STR("localhost"));
    http_head_free(&client->response);
    http_body_free(&client->body);
    buf_clear(&client->lines);

    /* A server may answer and hang up before it has read it all. */
    int r = http_send(&client->conn, &request, body, NEVER);
    if (r != -ECANCELED)
        r = http_read_response(&client->conn, request.method, &client->response, NEVER, NULL);
    if (r < 0)
        return lost(r, err);
    client->body = http_body_start(&client->response);
    if (client->response.status / 100 == 2)
        return 0;

    json_auto_t *reply = NULL;
    client_read_json(client, &reply, NULL);
    return refusal(reply, err);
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
        int r = line.len > MAX_REPLY ? -EMSGSIZE
                                     : http_read_piece(&client->conn, &client->body, &piece, NEVER, NULL);
        if (r <= 0)
            return r < 0 ? lost(r, err) : 0;
        buf_append(&client->lines, piece);
    }
    json_auto_t *object = NULL;
    TRY(json_parse_object(line, &object, err));
    buf_consume(&client->lines, line.len + 1);
    if (streq(json_text(object, "event"), "error"))
        return refusal(object, err);
    *ret = TAKE(object);
    return 1;
}

int client_call(ApiClient *client, const char *method, const char *path, json_t *body, json_t **ret,
                Error *err) {
    TRY(client_send_json(client, method, path, body, err));
    return client_read_json(client, ret, err);
}

int client_connect_existing(ApiClient *client, Error *err) {
    _free_ char *path = xasprintf("%s/" HOME_API_SOCKET, home_path());
    conn_close(&client->conn);
    client->conn.fd = unix_connect(AT_FDCWD, path);
    if (client->conn.fd == -EACCES)
        return fail(err, -EACCES, "you may not use %s; run this with sudo, or join the group \"airlock\"",
                    path);

    /* A server that is just exiting takes the connection and drops it. One that answers will stay. */
    int r = client->conn.fd < 0 ? client->conn.fd : client_call(client, "GET", "/v1", NULL, NULL, err);
    if (r == -ENOENT || r == -ECONNREFUSED || r == -ECONNRESET)
        return fail(err, -ENOENT, "no server is running for %s; start one as root with `sudo airlock serve`",
                    home_path());
    return client->conn.fd < 0 ? fail_code(err, r, "cannot connect to %s", path) : r;
}

int client_connect(ApiClient *client, Error *err) {
    for (usec_t deadline = after(START_TIMEOUT);;) {
        int r = client_connect_existing(client, err);
        if (r != -ENOENT || geteuid() != 0 || clock_now() > deadline)
            return r;
        client->started_server = TRY(autostart_server(err));
        if (!client->started_server)
            TRY(fiber_sleep(RETRY_PAUSE));
    }
}

int client_reconnect(ApiClient *client, Error *err) {
    for (usec_t deadline = after(RECONNECT_TIMEOUT);;) {
        TRY(fiber_sleep(RETRY_PAUSE));
        int r = client_connect_existing(client, err);
        if (r != -ENOENT || clock_now() > deadline)
            return r;
    }
}

int client_stop_server(ApiClient *client, Error *err) {
    TRY(client_call(client, "POST", "/v1/shutdown", NULL, NULL, err));
    return await_server_exit(err);
}

int api_call(const char *method, const char *path, json_t *body, json_t **ret, Error *err) {
    json_auto_t *owned = body;
    _client_ ApiClient client = API_CLIENT_CLOSED;
    TRY(client_connect(&client, err));
    return client_call(&client, method, path, TAKE(owned), ret, err);
}
