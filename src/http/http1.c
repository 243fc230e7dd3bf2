#include "http/http1.h"

#include <sys/socket.h>

static int read_content(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    Http1Stream *self = (Http1Stream *)source;
    int more = TRY(http_read_piece(self->conn, &self->incoming, ret, deadline, err));
    if (!more)
        buf_move(&self->stream.trailers, &self->incoming.trailers);
    return more;
}

static void adapt_response(Http1Stream *self, HttpHead *response) {
    if (response->framing == HTTP_CHUNKED || response->framing == HTTP_UNTIL_CLOSE)
        response->framing = self->is_http10 ? HTTP_UNTIL_CLOSE : HTTP_CHUNKED;
    self->keep_alive &= !http_field_lists(response, STR("Connection"), STR("close"));
    if (!self->keep_alive && response->status >= 200)
        http_set_field(response, STR("Connection"), STR("close"));
}

static int send_head(HttpStream *stream, HttpHead *head) {
    Http1Stream *self = (Http1Stream *)stream;
    if (head->status && head->status < 200 && self->is_http10)
        return 0;
    if (head->status)
        adapt_response(self, head);
    else
        self->method = head->method;
    self->outgoing = head->framing;
    self->unsent = head->framing == HTTP_SIZED ? head->length : 0;
    if (!stream->piece_follows)
        return http_send_head(self->conn, head, after(HTTP_STALL));
    http_write_head(&self->held_head, head);
    return 0;
}

/* Bytes beyond the announced length would be read as the next message. */
static int send_piece(HttpStream *stream, Str data) {
    Http1Stream *self = (Http1Stream *)stream;
    if (self->outgoing == HTTP_SIZED || self->outgoing == HTTP_NO_BODY) {
        if (data.len > self->unsent)
            return ERR_HEADERS_TOO_LARGE;
        self->unsent -= data.len;
    }
    if (buf_len(&self->held_head) == 0)
        return http_send_piece(self->conn, self->outgoing, data, after(HTTP_STALL));
    http_body_encode(&self->held_head, self->outgoing, data);
    int r = conn_write(self->conn, buf_str(&self->held_head), after(HTTP_STALL));
    buf_free(&self->held_head);
    return r;
}

static int send_end(HttpStream *stream, Str trailers) {
    Http1Stream *self = (Http1Stream *)stream;
    TRY(self->unsent ? ERR_HEADERS_TOO_LARGE
                     : http_send_end(self->conn, self->outgoing, trailers, after(HTTP_STALL)));
    self->has_sent_all = true;
    return 0;
}

static int read_response(HttpStream *stream, HttpHead *ret, Error *err) {
    Http1Stream *self = (Http1Stream *)stream;
    TRY(http_read_response(self->conn, self->method, ret, after(HTTP_STALL), err));
    self->incoming = http_body_start(ret);
    self->has_head = ret->status >= 200;
    self->keep_alive &= ret->keep_alive;
    return 0;
}

static int wait_hangup(HttpStream *stream) {
    return conn_wait_hangup(((Http1Stream *)stream)->conn);
}

static void finish(HttpStream *stream) {
    Http1Stream *self = (Http1Stream *)stream;
    self->keep_alive = false;
    conn_shutdown_write(self->conn);
}

static void abort_stream(HttpStream *stream, bool unprocessed) {
    Http1Stream *self = (Http1Stream *)stream;
    self->keep_alive = false;
    shutdown(self->conn->fd, SHUT_RDWR);
}

void http1_start(Http1Stream *stream, Conn *conn, const HttpHead *request) {
    static const HttpStreamType type = {send_head,   send_piece, send_end,    read_response,
                                        wait_hangup, finish,     abort_stream};
    *stream = (Http1Stream){.stream = {{read_content}, &type}, .conn = conn, .keep_alive = true};
    if (!request)
        return;
    stream->incoming = http_body_start(request);
    stream->has_head = true;
    stream->is_http10 = request->is_http10;
    stream->keep_alive = request->keep_alive;
}

bool http1_is_reusable(const Http1Stream *stream) {
    return stream->keep_alive && stream->has_sent_all && stream->has_head &&
           stream->incoming.state == BODY_DONE;
}

void http1_free(Http1Stream *stream) {
    http_body_free(&stream->incoming);
    buf_free(&stream->held_head);
    buf_free(&stream->stream.trailers);
}
