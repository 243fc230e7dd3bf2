/* One request from the host, from its first message until the host closes its stream. */
#pragma once

#include "base/error.h"
#include "protocol/guest.h"
#include "protocol/mux.h"

typedef struct Request Request;

/* What a handler's functions return, besides a negative errno. */
enum {
    REQUEST_DONE,
    REQUEST_PENDING,
};

/* `start` is called once, and then `step` on every turn of the loop while the request is pending. Both
 * are called only when the stream has room for one message; once they have sent one they must return
 * REQUEST_PENDING. `release` follows in any case. */
typedef struct {
    GuestMessage kind;
    size_t state_size;
    int (*start)(Request *request, Error *err);
    int (*step)(Request *request, Error *err);
    void (*release)(Request *request);
} Handler;

struct Request {
    MuxStream *stream;
    Str fields;
    void *state; /* zeroed, of the handler's state_size */
    Buf result;  /* the fields of MSG_DONE */

    const Handler *handler;
    Buf text;
    bool answered;
};

void request_send(Request *request, GuestMessage kind, Str payload);
void request_send_uint(Request *request, GuestMessage kind, GuestTag tag, uint64_t value);
void request_consume(Request *request);

/* Replaces `fields` with those of MSG_FAILED. */
void request_describe_failure(Buf *fields, int result, const Error *err);

/* `handlers` ends with NULL. */
void requests_step(Mux *mux, const Handler *const *handlers);
