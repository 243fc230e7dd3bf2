/* One request to the HTTP API, and the ways to answer it. */
#pragma once

#include "api/server.h"
#include "http/http1_io.h"

#define JSON_LINES "application/x-ndjson"

/* The body of an error response, for an API that does not spell them as /v1 does. */
typedef json_t *(*ErrorShape)(unsigned *status, int result, const char *message);

typedef struct {
    Client *client;
    Node *node;
    Caller caller;
    ConsoleSession visit;
    HttpHead head;
    HttpBody body;
    Strv parameters; /* the decoded {parts} of the route's path */
    json_t *json;    /* the body, unless the route streams it */
    unsigned status; /* once it has been answered */
    bool streaming, streams_lines;
    Sandbox *sandbox; /* whose own token has let it in, in the place of a key; borrowed */
    ErrorShape error_shape;
    HttpHead extra; /* fields to add to the response */
} Request;

typedef enum {
    ROUTE_STREAMS_BODY = 1 << 0,
    ROUTE_HALF_CLOSES = 1 << 1, /* its client may stop sending and go on reading */
} RouteFlags;

/* A handler that returns an error has it sent for it. It is cancelled if the client hangs up. */
typedef struct {
    const char *method, *path;
    int (*handle)(Request *request, Error *err);
    Role roles;
    RouteFlags flags;
} Route;

/* Consumes `body`, which may be NULL. */
int respond(Request *request, unsigned status, json_t *body);

/* Sends one line of a JSON Lines response, and the head before the first. Consumes `line`. */
int respond_line(Request *request, json_t *line);
int respond_begin(Request *request, Str content_type);
int respond_bytes(Request *request, Str bytes);

/* Completes the response, with `err` if `result` is negative. */
int respond_end(Request *request, int result, const Error *err);

/* {"event": "error", "error": {...}} */
json_t *error_event(int result, const Error *err);

/* Counts the connection against a key and its tenant. */
int request_count_connection(Request *request, const char *tenant, const char *key, Error *err);

/* The handler writes to the connection itself, which then ends. */
void request_take_over(Request *request);

int request_require_websocket(const Request *request, Error *err);

/* Completes the handshake, and takes over. */
int request_accept_websocket(Request *request, Error *err);

/* Tells a client that is waiting to send its body to go ahead. */
int request_continue(Request *request);

/* Streams the body to the agent, and takes its answer as call_finish() does. */
int request_pass_body(Request *request, Call *call, Buf *result, Error *err);

/* An absent parameter leaves `*ret` alone. */
int query_number(const Request *request, const char *name, uint64_t *ret, Error *err);
bool query_flag(const Request *request, const char *name);

/* The sandbox that the first part of the path names. */
int request_sandbox(const Request *request, Sandbox **ret, Error *err);
int request_started_sandbox(const Request *request, Sandbox **ret, Error *err);

/* Wakes it. */
int request_running_sandbox(const Request *request, Sandbox **ret, Error *err);

/* Ties a leased sandbox to the connection. */
int request_lease(Request *request, Sandbox *sandbox, Error *err);
