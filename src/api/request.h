/* One HTTP request to any of the APIs: what a handler can read of it, and the ways to answer it.
 *
 * A Request owns all that it points to, except its client and the service. Whatever reads from or writes to
 * the connection yields. */
#pragma once

#include "api/server.h"
#include "http/http1_io.h"
#include "service/guest.h"

#define JSON_LINES "application/x-ndjson"

/* Makes the body of an error response, for an API whose errors are not shaped like those of /v1. */
typedef json_t *(*ErrorShape)(unsigned *status, int result, const char *message);

typedef struct {
    Client *client;
    Service *service;
    Caller caller;
    ConsoleSession console; /* if a token of the console has authenticated it */
    GuestHandle *guest;     /* if a sandbox's token has, for an API that keeps such connections open */

    HttpHead head;
    HttpBody body;
    const struct Route *route; /* once it has been found */
    Strv parameters;           /* the decoded {parts} of the route's path */
    json_t *json;              /* the body, unless the route streams it */

    unsigned status; /* once it has been answered */
    bool streaming, streams_lines;
    ErrorShape error_shape;
    HttpHead extra; /* fields to add to the response */
} Request;

typedef enum {
    ROUTE_STREAMS_BODY = 1 << 0, /* the handler reads the body itself */
    ROUTE_HALF_CLOSES = 1 << 1,  /* the client may stop sending and go on reading */
} RouteFlags;

/* If a handler fails, its error is sent as the response. If it succeeds without answering, the response is
 * 204. It is cancelled if the client hangs up. */
typedef struct Route {
    const char *method, *path;
    int (*handle)(Request *request, Error *err);
    Role roles;
    RouteFlags flags;
} Route;

int request_read_head(Request *request, usec_t deadline, Error *err);
int request_read_body(Request *request, size_t limit, Buf *body, usec_t deadline, Error *err);
void request_free(Request *request);

/* Consumes `body`, which may be NULL. */
int respond(Request *request, unsigned status, json_t *body);

/* A streamed response, with the status 200. */
int respond_begin(Request *request, Str content_type);
int respond_bytes(Request *request, Str bytes);

/* Sends one line of a JSON Lines response, and the head before the first. Consumes `line`. */
int respond_line(Request *request, json_t *line);

/* Completes the response, with `err` if `result` is negative. */
int respond_end(Request *request, int result, const Error *err);

/* {"event": "error", "error": {...}} */
json_t *error_event(int result, const Error *err);

/* As client_count_against(). A connection that is over the limit is closed after the response. */
int request_count_connection(Request *request, const char *tenant, const char *key, Error *err);

/* Says that the handler will write to the connection itself, which ends when the handler does. */
void request_take_over(Request *request);

int request_require_websocket(const Request *request, Error *err);

/* Completes the handshake, and takes over the connection. */
int request_accept_websocket(Request *request, Error *err);

/* Sends "100 Continue" if the client is waiting for it. */
int request_continue(Request *request);

/* An absent parameter leaves `*ret` alone. */
int query_number(const Request *request, const char *name, uint64_t *ret, Error *err);
bool query_flag(const Request *request, const char *name);

/* An array of every value that the parameter has. They may hold any bytes. */
json_t *query_values(const Request *request, const char *name);

/* From {"rows", "columns"}. */
int request_parse_terminal_size(json_t *size, TerminalSize *ret, Error *err);

/* The first parameter of the path, which in most routes names a sandbox. */
static inline const char *request_id(const Request *request) {
    return request->parameters.items[0];
}

/* Opens that sandbox's guest, and wakes it. */
int request_guest(const Request *request, GuestHandle **ret, Error *err);

/* As service_create_sandbox(), with the request's Idempotency-Key. */
int request_create_sandbox(const Request *request, CreateRequest create, Creation **ret, Error *err);

/* Streams the body into an open call, and stops early if the guest replies. The caller then finishes the
 * call. */
int request_pass_body(Request *request, Call *call, Error *err);

/* Streams the body into the build cache of `caller`. */
int request_upload_to_cache(Request *request, const Caller *caller, const char *key, Error *err);
