/* The Connect protocol (connectrpc.com) with JSON messages, which is how E2B's clients call envd.
 *
 * A unary call is one JSON body each way. A route with ROUTE_STREAMS_BODY is a streaming call: both bodies
 * are sequences of envelopes, the status is always 200, and the last envelope holds the outcome. An envelope
 * is a byte of flags, a 32-bit length and a message. Every function that takes a Request yields. */
#pragma once

#include "api/request.h"
#include "guest_client/call.h"

enum {
    ENVELOPE_MAX_MESSAGE = 4 * MIB,
    ENVELOPE_LAST = 1 << 1,
};

/* Parses an envelope of a request. Returns how many bytes of `input` it takes, or 0 if it is incomplete. */
int envelope_parse(Str input, Str *message, Error *err);
void envelope_write(Buf *out, uint8_t flags, const json_t *message);

/* Replaces router_run() for a Connect route. */
int connect_run(Request *request, const Route *route, Error *err);

/* Returns 1 with the next message in `request->json`, or 0 at the end. `pending` starts empty. */
int connect_receive(Request *request, Buf *pending, usec_t deadline, Error *err);

/* A call with one message in its request, and a stream for its response. */
typedef struct {
    Request *request;
    usec_t timeout; /* 0 for none */
    usec_t deadline, keepalive;
} ConnectStream;

/* Reads that one message into `request->json`. */
int connect_open(Request *request, ConnectStream *ret, Error *err);

/* Consumes `message`. */
int connect_send(Request *request, json_t *message);

/* Waits until the guest has sent something on `call`, and meanwhile sends `keepalive` at the client's
 * interval. */
int connect_await(const ConnectStream *stream, Call *call, json_t *keepalive, Error *err);

int connect_timed_out(Error *err);
