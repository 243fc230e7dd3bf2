/* HTTP/2 (RFC 9113) on nghttp2, as HttpStreams.
 *
 * One fiber reads the connection and one writes it, and each stream is used by fibers of its own. A stream's
 * window opens only as its content is read, so a slow reader slows its own peer and memory stays bounded. */
#pragma once

#include "async/conn.h"
#include "http/stream.h"

#define HTTP2_PREFACE "PRI * HTTP/2.0\r\n"

typedef struct {
    /* Runs on a fiber of its own for each request. If `error` is negative the request could not be parsed,
     * and `why` has the reason. The stream and the request last until it returns. */
    void (*serve)(void *context, HttpStream *stream, HttpHead *request, int error, const Error *why);
    void *context;
    size_t *free_streams; /* how many more requests may start; shared between connections */
    usec_t idle;          /* a connection with no streams is closed after this long */
} Http2Service;

/* Returns when the connection has ended, and so have all its requests. Yields. */
void http2_serve(Conn *conn, const Http2Service *service);

typedef struct Http2 Http2;

/* Starts the client's end. Borrows `conn` until http2_free(). */
Http2 *http2_connect(Conn *conn);
bool http2_takes_requests(Http2 *connection);

/* Whether the server has ended a stream, or the connection, with HTTP_1_1_REQUIRED. */
bool http2_server_requires_http1(const Http2 *connection);

HttpStream *http2_stream_open(Http2 *connection);
void http2_stream_close(HttpStream *stream);

/* Whether the server has ended it and said that it did nothing, so that the request may be sent again. */
bool http2_stream_is_unprocessed(const HttpStream *stream);

/* Every stream must have been closed. Yields. */
void http2_free(Http2 *connection);
