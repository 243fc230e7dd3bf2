/* The client of the /v1 API that every CLI command uses. An ApiClient is one connection, and carries one
 * request at a time. Everything that talks to the server yields. The caller owns the JSON that it gets back.
 */
#pragma once

#include "base/json.h"
#include "http/http1_io.h"

typedef struct {
    Conn conn;
    HttpHead response;
    HttpBody body;
    Buf lines;
    bool started_server;
    bool is_background; /* the server was started by a client, not by a service manager */
} ApiClient;

#define API_CLIENT_CLOSED ((ApiClient){.conn.fd = -1})

/* If no server is running and we are root, starts one. */
int client_connect(ApiClient *client, Error *err);

/* Never starts a server. Fails with -ENOENT if none is running. */
int client_connect_existing(ApiClient *client, Error *err);

/* After a lost connection: waits up to a minute for the server to come back. */
int client_reconnect(ApiClient *client, Error *err);

/* Asks the server to stop, and waits until it has. */
int client_stop_server(ApiClient *client, Error *err);

void client_close(ApiClient *client);
#define _client_ _cleanup_(client_close)

/* A path in which each "{}" is replaced by the next argument, escaped. The caller frees it. */
char *api_path(const char *pattern, ...);

/* In all that follows, a lost connection is -ECONNRESET, the API's "not_found" is -ENOENT, a server that
 * cannot start is ERR_CANNOT_START, and any other refusal is ERR_REFUSED. */

/* Reports a read or write that failed with `result`. */
int client_connection_lost(int result, Error *err);

/* Turns the body of an error response into a failure. */
int client_error_from_reply(const json_t *reply, Error *err);

/* Fails if `event` reports an error. */
int client_check_event(const json_t *event, Error *err);

/* Sends a head, with the API key and the tenant added. */
int client_begin(ApiClient *client, HttpHead *request, Error *err);
int client_await_response(ApiClient *client, Error *err);

/* Connects, and upgrades the connection. From then on `conn` carries the raw bytes. */
int client_open_tunnel(ApiClient *client, const char *path, Error *err);

/* A request whose body is streamed. Sending fails with the server's reason if it has refused early. */
int client_begin_upload(ApiClient *client, const char *method, const char *path, Error *err);
int client_send_piece(ApiClient *client, Str piece, Error *err);
int client_end_upload(ApiClient *client, Error *err);

/* The next piece of a streamed response, or an empty one at its end. */
int client_read_piece(ApiClient *client, Str *ret, Error *err);

/* Sends a request, and reads the head of a successful response. */
int client_send(ApiClient *client, const char *method, const char *path, Str body, Error *err);

/* Consumes `body`, which may be NULL. */
int client_send_json(ApiClient *client, const char *method, const char *path, json_t *body, Error *err);

/* The rest of the response. `ret` may be NULL. */
int client_read_json(ApiClient *client, json_t **ret, Error *err);

/* The next line of a JSON Lines response. Returns 1, or 0 at its end. */
int client_read_line(ApiClient *client, json_t **ret, Error *err);

/* All the remaining lines, as an array. */
int client_read_lines(ApiClient *client, json_t **ret, Error *err);

/* client_send_json(), then client_read_json(). */
int client_call(ApiClient *client, const char *method, const char *path, json_t *body, json_t **ret,
                Error *err);

/* As client_call(), on a connection of its own. */
int api_call(const char *method, const char *path, json_t *body, json_t **ret, Error *err);

int api_get_text(const char *path, Buf *out, Error *err);

/* Joins the arrays under `name` from every page of a list. `path` ends with "?" or "&". */
int api_list(const char *path, const char *name, json_t **ret, Error *err);

/* Sends DELETE to `pattern` for each name. A failure is printed, and the rest are still tried. Returns the
 * exit status. */
int api_delete_each(const char *pattern, const Strv *names, Error *err);
