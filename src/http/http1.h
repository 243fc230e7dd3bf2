/* An HttpStream over HTTP/1.1. It borrows the connection, which carries nothing else meanwhile. */
#pragma once

#include "http/http1_io.h"
#include "http/stream.h"

typedef struct {
    HttpStream stream; /* must be first */
    Conn *conn;
    Str method;
    HttpBody incoming;
    HttpFraming outgoing;
    Buf held_head;
    uint64_t unsent; /* of the Content-Length that was sent */
    bool is_http10, keep_alive, has_head, has_sent_all;
} Http1Stream;

/* A server passes the `request` that it has read. A client passes NULL. */
void http1_start(Http1Stream *stream, Conn *conn, const HttpHead *request);

/* Whether the connection can carry another request. */
bool http1_is_reusable(const Http1Stream *stream);

void http1_free(Http1Stream *stream);
