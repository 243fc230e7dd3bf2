#include "http/http1_io.h"

/* Reads more of a message that has begun, so the end of the stream is an error. */
static int fill(Conn *conn, usec_t deadline, Error *err) {
    int n = conn_fill(conn, deadline);
    if (n == 0)
        return fail(err, -ECONNRESET, "the connection closed in the middle of a message");
    return n < 0 ? fail_code(err, n, "cannot read from the connection") : 0;
}

/* The head is a response to `request_method`, or a request if that is absent. */
static int read_head(Conn *conn, Str request_method, HttpHead *ret, usec_t deadline, Error *err) {
    for (;;) {
        Str input = buf_str(&conn->in);
        int length = TRY(request_method.ptr ? http_parse_response(input, request_method, ret, err)
                                            : http_parse_request(input, ret, err));
        if (length > 0) {
            buf_consume(&conn->in, (size_t)length);
            return 0;
        }
        int r = fill(conn, deadline, err);
        if (r == -ECONNRESET && input.len == 0)
            return fail(err, -ENODATA, "the connection closed");
        TRY(r);
    }
}

int http_read_request(Conn *conn, HttpHead *ret, usec_t deadline, Error *err) {
    return read_head(conn, (Str){}, ret, deadline, err);
}

int http_read_response(Conn *conn, Str request_method, HttpHead *ret, usec_t deadline, Error *err) {
    return read_head(conn, request_method, ret, deadline, err);
}

int http_read_piece(Conn *conn, HttpBody *body, Str *ret, usec_t deadline, Error *err) {
    while (body->state != BODY_DONE) {
        int used = TRY(http_body_decode(body, buf_str(&conn->in), ret, err));
        buf_consume(&conn->in, (size_t)used);
        if (ret->len > 0)
            return 1;
        if (used > 0)
            continue;
        if (body->framing != HTTP_UNTIL_CLOSE) {
            TRY(fill(conn, deadline, err));
            continue;
        }
        int n = conn_fill(conn, deadline);
        if (n < 0)
            return fail_code(err, n, "cannot read from the connection");
        if (n == 0)
            body->state = BODY_DONE;
    }
    return 0;
}

int http_read_body(Conn *conn, HttpBody *body, size_t limit, Buf *out, usec_t deadline, Error *err) {
    for (Str piece = STR("");;) {
        if (body->total > limit || (body->framing == HTTP_SIZED && body->remaining > limit))
            return fail(err, -EFBIG, "the body exceeds %zu bytes; send less", limit);
        buf_append(out, piece);
        if (TRY(http_read_piece(conn, body, &piece, deadline, err)) == 0)
            return 0;
    }
}

int http_send_head(Conn *conn, const HttpHead *head, usec_t deadline) {
    _buf_ Buf out = {};
    http_write_head(&out, head);
    return conn_write(conn, buf_str(&out), deadline);
}

int http_send_piece(Conn *conn, HttpFraming framing, Str data, usec_t deadline) {
    if (framing != HTTP_CHUNKED)
        return conn_write(conn, data, deadline);
    _buf_ Buf out = {};
    http_body_encode(&out, framing, data);
    return conn_write(conn, buf_str(&out), deadline);
}

int http_send_end(Conn *conn, HttpFraming framing, Str trailers, usec_t deadline) {
    _buf_ Buf out = {};
    http_body_encode_end(&out, framing, trailers);
    return conn_write(conn, buf_str(&out), deadline);
}

int http_send(Conn *conn, HttpHead *head, Str body, usec_t deadline) {
    bool bodiless = body.len == 0 && (head->status == 204 || str_equal(head->method, STR("GET")));
    head->framing = bodiless ? HTTP_NO_BODY : HTTP_SIZED;
    head->length = body.len;

    _buf_ Buf out = {};
    http_write_head(&out, head);
    buf_append(&out, body);
    return conn_write(conn, buf_str(&out), deadline);
}
