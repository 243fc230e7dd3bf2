/* The Connect protocol, with JSON messages, as E2B's clients speak it to envd. A route with
 * ROUTE_STREAMS_BODY is a stream: both ways are framed, its status is 200, and its outcome comes in a last
 * frame. */
#pragma once

#include "api/request.h"

/* In the place of router_run(). */
int connect_run(Request *request, const Route *route, Error *err);

/* Returns 1 with the next message as the request's `json`, or 0 at the end. `pending` starts empty. */
int connect_receive(Request *request, Buf *pending, usec_t deadline, Error *err);

/* A response that passes on what the agent says. */
typedef struct {
    Request *request;
    usec_t timeout; /* 0 for none */
    usec_t deadline, keepalive;
} ConnectStream;

/* Takes the one message of the request, as its `json`. */
int connect_open(Request *request, ConnectStream *ret, Error *err);

/* Consumes `message`. */
int connect_send(Request *request, json_t *message);

/* Until the agent has more to say. Meanwhile sends `keepalive` now and then. */
int connect_await(const ConnectStream *stream, Call *call, json_t *keepalive, Error *err);

int connect_timed_out(Error *err);
