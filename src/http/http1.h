/* HTTP/1.1 as an HttpStream, which has the connection to itself. */
#pragma once

#include "http/http1_io.h"
#include "http/stream.h"

typedef struct {
    HttpStream stream; /* first */
    Conn *conn;
    Str method;
    HttpBody incoming;
    HttpFraming outgoing;
    Buf held_head;
    uint64_t unsent; /* of a length that has been announced */
    bool is_http10, keep_alive, has_head, has_sent_all;
} Http1Stream;

/* With a `request` that has been read, the server's end. With NULL, the client's. */
void http1_start(Http1Stream *stream, Conn *conn, const HttpHead *request);

/* Whether the connection can carry another. */
bool http1_is_reusable(const Http1Stream *stream);

void http1_free(Http1Stream *stream);
