/* One request and its response, as seen from either end, in whichever version of HTTP.
 * One fiber may read while another sends. */
#pragma once

#include "base/clock.h"
#include "http/head.h"

/* How long a message may make no progress. */
#define HTTP_STALL (24 * HOUR)

/* The content of a message. One source may wrap another, to change what passes. */
typedef struct HttpSource {
    /* Returns 1 with a piece that is valid until the next call, or 0 at the end. Nothing is lost to
     * -ETIMEDOUT. */
    int (*read)(struct HttpSource *source, Str *ret, usec_t deadline, Error *err);
} HttpSource;

/* Appends to `out` until that holds more than `limit`, or the deadline passes. Returns 1 if it has it all. */
int http_source_read_all(HttpSource *source, Buf *out, size_t limit, usec_t deadline, Error *err);

typedef struct HttpStream HttpStream;

typedef struct {
    /* May adapt the head's framing. A response may be preceded by interim ones. */
    int (*send_head)(HttpStream *stream, HttpHead *head);
    int (*send_piece)(HttpStream *stream, Str data);
    int (*send_end)(HttpStream *stream, Str trailers);

    /* -ENODATA if the connection ended with no word, and -EAGAIN if the server says that it did nothing. */
    int (*read_response)(HttpStream *stream, HttpHead *ret, Error *err);

    /* Returns 0 when the peer has stopped sending but may still listen, or -ECONNRESET when it has gone. */
    int (*wait_hangup)(HttpStream *stream);

    /* Passes such a half-close on. */
    void (*finish)(HttpStream *stream);

    /* Ends it so that the peer takes no part for the whole. With `unprocessed`, the peer may try again. */
    void (*abort)(HttpStream *stream, bool unprocessed);
} HttpStreamType;

struct HttpStream {
    HttpSource content; /* that the peer sends */
    const HttpStreamType *type;
    Buf trailers;       /* one to a line, once the content has ended */
    bool piece_follows; /* the next head at once, so that may wait and go with it */
};

/* A whole response. Sets the length in `head`. */
int http_stream_respond(HttpStream *stream, HttpHead *head, Str body);
