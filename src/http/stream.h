/* One request and its response, from either end, over HTTP/1.1 or HTTP/2. The proxy is written against this
 * interface. One fiber may read while another sends. Reading, sending and waiting all yield. */
#pragma once

#include "base/clock.h"
#include "http/head.h"

/* How long a message may make no progress. */
#define HTTP_STALL (24 * HOUR)

/* A message's body, read in pieces. One source may wrap another, to transform it. */
typedef struct HttpSource {
    /* Returns 1 with a piece that is valid until the next call, or 0 at the end. After -ETIMEDOUT the call
     * can be repeated, and nothing is lost. */
    int (*read)(struct HttpSource *source, Str *ret, usec_t deadline, Error *err);
} HttpSource;

/* Appends to `out` until that holds more than `limit`, or the deadline passes. Returns 1 if the source has
 * ended. */
int http_source_read_all(HttpSource *source, Buf *out, size_t limit, usec_t deadline, Error *err);

typedef struct HttpStream HttpStream;

typedef struct {
    /* May adapt the head's framing. A response may be preceded by interim ones. */
    int (*send_head)(HttpStream *stream, HttpHead *head);
    int (*send_piece)(HttpStream *stream, Str data);
    int (*send_end)(HttpStream *stream, Str trailers);

    /* -ENODATA if the connection closed with no response, and -EAGAIN if the server says that it did not
     * process the request. */
    int (*read_response)(HttpStream *stream, HttpHead *ret, Error *err);

    /* Returns 0 when the peer has stopped sending but may still listen, or -ECONNRESET when it has gone. */
    int (*wait_hangup)(HttpStream *stream);

    /* Half-closes our side. */
    void (*finish)(HttpStream *stream);

    /* Ends the stream so that the peer cannot mistake a partial message for a whole one. With `unprocessed`,
     * the peer may try again. */
    void (*abort)(HttpStream *stream, bool unprocessed);
} HttpStreamType;

struct HttpStream {
    HttpSource content; /* the body that the peer sends */
    const HttpStreamType *type;
    Buf trailers;       /* one to a line, once the content has ended */
    bool piece_follows; /* a piece will follow the next head at once, so both can go in one write */
};

/* Sends a whole response. Sets the length in `head`. */
int http_stream_respond(HttpStream *stream, HttpHead *head, Str body);
