/* One request to the HTTP API, and the ways to answer it. */
#pragma once

#include "http/io.h"
#include "sandbox/fleet.h"

#define DEFAULT_TENANT "default"
#define JSON_LINES "application/x-ndjson"

typedef struct {
    const char *tenant;
    bool is_operator;
} Caller;

/* One client's connection. */
typedef struct {
    Fleet *fleet;
    Conn conn;
    Caller caller;
    Sandbox *leased;
} Client;

typedef struct {
    Client *client;
    Fleet *fleet;
    const Caller *caller;
    HttpHead head;
    HttpBody body;
    Strv parameters; /* the decoded {parts} of the route's path */
    json_t *json;    /* the body, unless the route streams it */
    bool answered, streaming, streams_lines;
} Request;

typedef enum {
    ROUTE_STREAMS_BODY = 1 << 0,
    ROUTE_OPERATOR_ONLY = 1 << 1,
} RouteFlags;

/* A handler that returns an error has it sent for it. It is cancelled if the client hangs up. */
typedef struct {
    const char *method, *path;
    int (*handle)(Request *request, Error *err);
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

/* An absent parameter leaves `*ret` alone. */
int query_number(const Request *request, const char *name, uint64_t *ret, Error *err);
bool query_flag(const Request *request, const char *name);

/* The sandbox that the first part of the path names. */
int request_sandbox(const Request *request, Sandbox **ret, Error *err);
int request_running_sandbox(const Request *request, Sandbox **ret, Error *err);

/* Ties a leased sandbox to the connection. */
int request_lease(Request *request, Sandbox *sandbox, Error *err);
