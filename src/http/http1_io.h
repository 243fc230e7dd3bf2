/* Reads and writes HTTP/1.1 messages on a Conn. Every call here yields. */
#pragma once

#include "async/conn.h"
#include "http/body.h"

/* -ENODATA if the peer closed before it sent a byte. */
int http_read_request(Conn *conn, HttpHead *ret, usec_t deadline, Error *err);
int http_read_response(Conn *conn, Str request_method, HttpHead *ret, usec_t deadline, Error *err);

/* Returns 1 with a piece that is valid until the next read from `conn`, or 0 at the end. */
int http_read_piece(Conn *conn, HttpBody *body, Str *ret, usec_t deadline, Error *err);

/* Appends the rest of the body, or fails with -EFBIG if it is longer than `limit`. */
int http_read_body(Conn *conn, HttpBody *body, size_t limit, Buf *out, usec_t deadline, Error *err);

int http_send_head(Conn *conn, const HttpHead *head, usec_t deadline);
int http_send_piece(Conn *conn, HttpFraming framing, Str data, usec_t deadline);
int http_send_end(Conn *conn, HttpFraming framing, Str trailers, usec_t deadline);

/* Sends a whole message. Sets the length in `head`. */
int http_send(Conn *conn, HttpHead *head, Str body, usec_t deadline);
