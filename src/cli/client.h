/* A connection to the /v1 API. */
#pragma once

#include "base/json.h"
#include "http/io.h"

typedef struct {
    Conn conn;
    HttpHead response;
    HttpBody body;
    Buf lines;
    bool started_server;
} ApiClient;

#define API_CLIENT_CLOSED ((ApiClient){.conn.fd = -1})

/* If no server is running and we are root, starts one. */
int client_connect(ApiClient *client, Error *err);

/* Starts none. -ENOENT if none is running. */
int client_connect_existing(ApiClient *client, Error *err);

/* After a lost connection: waits up to a minute for the server to come back. */
int client_reconnect(ApiClient *client, Error *err);

/* Returns once it has stopped. */
int client_stop_server(ApiClient *client, Error *err);

void client_close(ApiClient *client);
#define _client_ _cleanup_(client_close)

/* A path in which each "{}" is replaced by the next argument, escaped. The caller frees it. */
char *api_path(const char *pattern, ...);

/* In all that follows, a lost connection is -ECONNRESET, the API's "not_found" is -ENOENT, and any other
 * refusal is -EREMOTEIO. */

/* Sends a request, and reads the head of a successful response. */
int client_send(ApiClient *client, const char *method, const char *path, Str body, Error *err);

/* Consumes `body`, which may be NULL. */
int client_send_json(ApiClient *client, const char *method, const char *path, json_t *body, Error *err);

/* The rest of the response. `ret` may be NULL. */
int client_read_json(ApiClient *client, json_t **ret, Error *err);

/* The next line of a JSON Lines response. Returns 1, or 0 at its end. */
int client_read_line(ApiClient *client, json_t **ret, Error *err);

int client_call(ApiClient *client, const char *method, const char *path, json_t *body, json_t **ret,
                Error *err);

/* As client_call(), on a connection of its own. */
int api_call(const char *method, const char *path, json_t *body, json_t **ret, Error *err);
