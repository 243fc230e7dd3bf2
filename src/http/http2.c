/* nghttp2 keeps the protocol's state and does no I/O. The reader fiber feeds it bytes, and its callbacks
 * queue heads and data on each Stream and wake whoever waits there. The writer fiber drains the frames that
 * it has to send. Callbacks never yield.
 *
 * Outgoing data is not copied: the sending fiber lends its bytes, and waits until nghttp2 has taken them. A
 * Stream is freed by its user, not when nghttp2 closes it, so callbacks look streams up by id. */
#include "http/http2.h"

#include "async/fiber.h"
#include "base/alloc.h"
#include "http/http2_head.h"

#define LAST_WRITE_TIME (2 * SEC)

enum {
    MAX_STREAMS = 128,
    MAX_QUEUED_FRAMES = 1024,
    MAX_INTERIM = 16,
    WRITE_SIZE = 64 * KIB,

    /* Our clients are on this host, but upstream servers may be far away and need a larger window. */
    SERVER_WINDOW = 256 * KIB, /* a guest's sockets must hold this; see guest/boot.c */
    CLIENT_WINDOW = 2 * MIB,
    CONNECTION_WINDOW = 32 * MIB,
};

typedef struct Stream {
    HttpStream public; /* must be first */
    Http2 *connection;
    int32_t id;
    Str method; /* of our request */
    Cond changed;

    Http2Block block;
    HttpHead *heads; /* received, and not yet read */
    size_t n_heads;
    bool has_final_head, has_received_all;
    Buf received, being_read;
    int error;
    Error why;

    Str unsent, unsent_trailers; /* borrowed from the fiber that waits for them to go */
    uint64_t length_left;        /* of the Content-Length that was sent */
    Buf last_piece;
    bool is_ending, has_sent_all;

    bool is_closed;
    uint32_t close_code;
    LIST_ENTRY(Stream) link;
} Stream;

struct Http2 {
    Conn *conn;
    nghttp2_session *session;
    const Http2Service *service; /* NULL at the client's end */
    LIST_HEAD(, Stream) streams;
    FiberGroup io, handlers;
    Cond to_write, written;
    bool is_dead, requires_http1;
};

static Stream *find(const Http2 *connection, int32_t id) {
    Stream *stream;
    LIST_FOREACH(stream, &connection->streams, link)
        if (stream->id == id && id > 0)
            return stream;
    return NULL;
}

static void mark_closed(Stream *stream, uint32_t code) {
    if (!stream || stream->is_closed)
        return;
    stream->is_closed = true;
    stream->close_code = code;
    cond_broadcast(&stream->changed);
}

static void reset(Stream *stream, uint32_t code) {
    if (!stream->is_closed && stream->id > 0)
        nghttp2_submit_rst_stream(stream->connection->session, NGHTTP2_FLAG_NONE, stream->id, code);
    mark_closed(stream, code);
    cond_broadcast(&stream->connection->to_write);
}

static int explain_close(const Stream *stream, Error *err) {
    if (stream->close_code == NGHTTP2_CONNECT_ERROR)
        return fail(err, -ECONNRESET, "the connection closed");
    return fail(err, -ECONNRESET, "the stream was reset: %s", nghttp2_http2_strerror(stream->close_code));
}

static int read_content(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    Stream *stream = (Stream *)source;
    TRY(fiber_maybe_yield());
    while (buf_len(&stream->received) == 0) {
        if (stream->has_received_all)
            return 0;
        if (stream->is_closed)
            return explain_close(stream, err);
        int r = cond_wait(&stream->changed, deadline);
        if (r < 0)
            return fail_code(err, r, "cannot read from the stream");
    }
    buf_clear(&stream->being_read);
    buf_move(&stream->being_read, &stream->received);
    *ret = buf_str(&stream->being_read);
    nghttp2_session_consume(stream->connection->session, stream->id, ret->len);
    cond_broadcast(&stream->connection->to_write);
    return 1;
}

/* §7 and §8.7. IIS asks for HTTP/1.1 where a path needs Windows authentication or a client's certificate. */
bool http2_stream_is_unprocessed(const HttpStream *public) {
    const Stream *stream = (const Stream *)public;
    return stream->is_closed && !stream->has_final_head &&
           (stream->close_code == NGHTTP2_REFUSED_STREAM || stream->close_code == NGHTTP2_HTTP_1_1_REQUIRED);
}

static int read_response(HttpStream *public, HttpHead *ret, Error *err) {
    Stream *stream = (Stream *)public;
    while (stream->n_heads == 0) {
        if (stream->error)
            return fail(err, stream->error, "%s", stream->why.message);
        if (stream->is_closed) {
            explain_close(stream, err);
            return http2_stream_is_unprocessed(public)           ? -EAGAIN
                   : stream->close_code == NGHTTP2_CONNECT_ERROR ? -ENODATA
                                                                 : -ECONNRESET;
        }
        int r = cond_wait(&stream->changed, after(HTTP_STALL));
        if (r < 0)
            return fail_code(err, r, "cannot read from the stream");
    }
    *ret = stream->heads[0];
    memmove(stream->heads, stream->heads + 1, --stream->n_heads * sizeof(HttpHead));
    return 0;
}

static ssize_t provide_data(nghttp2_session *session, int32_t id, uint8_t *into, size_t room, uint32_t *flags,
                            nghttp2_data_source *source, void *connection) {
    Stream *stream = find(connection, id);
    if (!stream || stream->is_closed)
        return NGHTTP2_ERR_DEFERRED; /* its reset is on the way */
    Str piece = str_head(stream->unsent, room);
    if (piece.len > 0)
        memcpy(into, piece.ptr, piece.len);
    stream->unsent = str_skip(stream->unsent, piece.len);
    if (stream->unsent.len == 0 && piece.len > 0)
        cond_broadcast(&stream->changed);
    if (stream->unsent.len > 0 || !stream->is_ending)
        return piece.len > 0 ? (ssize_t)piece.len : NGHTTP2_ERR_DEFERRED;

    _cleanup_(http2_fields_free) Http2Fields trailers = {};
    http2_fields_of_trailers(&trailers, stream->unsent_trailers);
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (trailers.count > 0 && nghttp2_submit_trailer(session, id, trailers.items, trailers.count) == 0)
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    return (ssize_t)piece.len;
}

static int send_head(HttpStream *public, HttpHead *head) {
    Stream *stream = (Stream *)public;
    Http2 *connection = stream->connection;
    if (stream->is_closed || connection->is_dead)
        return -EPIPE;

    _cleanup_(http2_fields_free) Http2Fields fields = {};
    http2_fields_of_head(&fields, head, connection->conn->tls);
    stream->length_left = head->framing == HTTP_SIZED ? head->length : 0;
    bool is_empty = head->framing == HTTP_NO_BODY || (head->framing == HTTP_SIZED && head->length == 0);
    const nghttp2_data_provider *content =
        is_empty ? NULL : &(nghttp2_data_provider){.read_callback = provide_data};
    int r;
    if (!head->status) {
        stream->method = head->method;
        r = stream->id =
            nghttp2_submit_request(connection->session, NULL, fields.items, fields.count, content, NULL);
    } else if (head->status < 200) {
        r = nghttp2_submit_headers(connection->session, NGHTTP2_FLAG_NONE, stream->id, NULL, fields.items,
                                   fields.count, NULL);
    } else {
        r = nghttp2_submit_response(connection->session, stream->id, fields.items, fields.count, content);
    }
    cond_broadcast(&connection->to_write);
    return r < 0 ? -EPIPE : 0;
}

static int await_sending(Stream *stream) {
    int r = 0;
    nghttp2_session_resume_data(stream->connection->session, stream->id);
    cond_broadcast(&stream->connection->to_write);
    while (r == 0 && (stream->unsent.len > 0 || (stream->is_ending && !stream->has_sent_all)))
        r = stream->is_closed ? -EPIPE : cond_wait(&stream->changed, after(HTTP_STALL));
    stream->unsent = stream->unsent_trailers = STR("");
    if (r < 0)
        reset(stream, NGHTTP2_CANCEL);
    return r;
}

/* The last bytes of a Content-Length are held back, to go with END_STREAM. Otherwise curl takes them for the
 * end and resets the stream, and nghttp2 treats a thousand resets as an attack. */
static int send_piece(HttpStream *public, Str data) {
    Stream *stream = (Stream *)public;
    bool is_last = data.len == stream->length_left;
    stream->length_left -= MIN(stream->length_left, data.len);
    if (is_last) {
        buf_append(&stream->last_piece, data);
        return 0;
    }
    stream->unsent = data;
    return await_sending(stream);
}

static int send_end(HttpStream *public, Str trailers) {
    Stream *stream = (Stream *)public;
    stream->is_ending = true;
    stream->unsent = buf_str(&stream->last_piece);
    stream->unsent_trailers = trailers;
    return await_sending(stream);
}

/* A stream that has ended in good order has no hangup to report. */
static int wait_hangup(HttpStream *public) {
    Stream *stream = (Stream *)public;
    while (!stream->is_closed || (stream->has_sent_all && stream->has_received_all))
        TRY(cond_wait(&stream->changed, NEVER));
    return -ECONNRESET;
}

static void finish(HttpStream *public) {
}

static void abort_stream(HttpStream *public, bool unprocessed) {
    Stream *stream = (Stream *)public;
    reset(stream, !stream->connection->service ? NGHTTP2_CANCEL
                  : unprocessed                ? NGHTTP2_REFUSED_STREAM
                                               : NGHTTP2_INTERNAL_ERROR);
}

HttpStream *http2_stream_open(Http2 *connection) {
    static const HttpStreamType type = {send_head,   send_piece, send_end,    read_response,
                                        wait_hangup, finish,     abort_stream};
    Stream *stream = NEW(Stream);
    *stream = (Stream){.public = {{read_content}, &type}, .connection = connection};
    LIST_INSERT_HEAD(&connection->streams, stream, link);
    return &stream->public;
}

void http2_stream_close(HttpStream *public) {
    Stream *stream = (Stream *)public;
    if (stream->connection->service && stream->has_sent_all)
        reset(stream, NGHTTP2_NO_ERROR); /* §8.1: the rest of the request is not needed */
    else
        abort_stream(public, false);
    nghttp2_session_consume_connection(stream->connection->session, buf_len(&stream->received));
    LIST_REMOVE(stream, link);
    while (stream->n_heads > 0)
        http_head_free(&stream->heads[--stream->n_heads]);
    free(stream->heads);
    http2_block_free(&stream->block);
    buf_free(&stream->received);
    buf_free(&stream->being_read);
    buf_free(&stream->last_piece);
    buf_free(&public->trailers);
    free(stream);
}

/* With "Content-Length: 0" no handler reads the body, so none would notice data that follows. Wait for the
 * end of the stream first. */
static int await_empty_end(Stream *stream) {
    const HttpHead *head = &stream->heads[0];
    bool is_empty = !stream->error && head->has_length && head->length == 0;
    usec_t deadline = after(stream->connection->service->idle);
    while (is_empty && !stream->has_received_all && !stream->is_closed)
        TRY(cond_wait(&stream->changed, deadline));
    return 0;
}

static void handle_request(void *argument) {
    Stream *stream = argument;
    const Http2Service *service = stream->connection->service;
    if (await_empty_end(stream) == 0 && !stream->is_closed)
        service->serve(service->context, &stream->public, &stream->heads[0], stream->error, &stream->why);
    http2_stream_close(&stream->public);
    ++*service->free_streams;
}

static void take_request(Stream *stream, bool is_last) {
    Http2 *connection = stream->connection;
    /* nghttp2 stops counting a stream once it is reset, which may be long before its handler ends. */
    if (*connection->service->free_streams == 0 || connection->handlers.count >= (size_t)2 * MAX_STREAMS) {
        reset(stream, NGHTTP2_REFUSED_STREAM);
        http2_stream_close(&stream->public);
        return;
    }
    --*connection->service->free_streams;
    stream->has_final_head = true;
    stream->error =
        http2_block_to_request(&stream->block, is_last, APPEND(stream->heads, stream->n_heads), &stream->why);
    http2_block_free(&stream->block);
    fiber_spawn(&connection->handlers, handle_request, stream);
}

static int take_response(Stream *stream, bool is_last) {
    HttpHead head;
    if (stream->n_heads == MAX_INTERIM)
        return fail(&stream->why, -EBADMSG, "there are too many interim responses");
    TRY(http2_block_to_response(&stream->block, is_last, stream->method, &head, &stream->why));
    stream->has_final_head = head.status >= 200;
    *APPEND(stream->heads, stream->n_heads) = head;
    return 0;
}

static void take_block(Stream *stream, bool is_last) {
    int r = stream->has_final_head ? http2_block_to_trailers(&stream->block, &stream->public.trailers)
                                   : take_response(stream, is_last);
    http2_block_free(&stream->block);
    if (r < 0) {
        stream->error = r;
        stream->has_received_all = false;
        reset(stream, NGHTTP2_PROTOCOL_ERROR);
    }
}

static bool ends_stream(const nghttp2_frame *frame) {
    return (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
           frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
}

static bool begins_request(const nghttp2_frame *frame) {
    return frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *connection) {
    if (begins_request(frame))
        ((Stream *)http2_stream_open(connection))->id = frame->hd.stream_id;
    return 0;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                     void *connection) {
    Stream *stream = find(connection, frame->hd.stream_id);
    if (stream)
        http2_block_add(&stream->block, (Str){(const char *)name, name_length},
                        (Str){(const char *)value, value_length});
    return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *connection) {
    if ((frame->hd.type == NGHTTP2_RST_STREAM && frame->rst_stream.error_code == NGHTTP2_HTTP_1_1_REQUIRED) ||
        (frame->hd.type == NGHTTP2_GOAWAY && frame->goaway.error_code == NGHTTP2_HTTP_1_1_REQUIRED))
        ((Http2 *)connection)->requires_http1 = true;
    Stream *stream = find(connection, frame->hd.stream_id);
    if (!stream || stream->is_closed)
        return 0;
    stream->has_received_all |= ends_stream(frame);
    cond_broadcast(&stream->changed);
    if (begins_request(frame))
        take_request(stream, ends_stream(frame));
    else if (frame->hd.type == NGHTTP2_HEADERS)
        take_block(stream, ends_stream(frame));
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data, size_t length,
                   void *connection) {
    Stream *stream = find(connection, id);
    if (!stream || stream->is_closed)
        return nghttp2_session_consume_connection(session, length);
    buf_append(&stream->received, (Str){(const char *)data, length});
    cond_broadcast(&stream->changed);
    return 0;
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *connection) {
    Stream *stream = ends_stream(frame) ? find(connection, frame->hd.stream_id) : NULL;
    if (stream) {
        stream->has_sent_all = true;
        cond_broadcast(&stream->changed);
    }
    return 0;
}

static int on_frame_not_sent(nghttp2_session *session, const nghttp2_frame *frame, int code,
                             void *connection) {
    Stream *stream = frame->hd.type == NGHTTP2_HEADERS ? find(connection, frame->hd.stream_id) : NULL;
    if (stream && begins_request(frame))
        mark_closed(stream, NGHTTP2_REFUSED_STREAM);
    else if (stream)
        reset(stream, NGHTTP2_INTERNAL_ERROR);
    return 0;
}

static int on_close(nghttp2_session *session, int32_t id, uint32_t code, void *connection) {
    Stream *stream = find(connection, id);
    mark_closed(stream, code);
    if (stream && stream->connection->service && !stream->has_final_head)
        http2_stream_close(&stream->public); /* it never got a handler */
    return 0;
}

/* Returns 1 if there may be more. */
static int write_some(Http2 *connection, Buf *out, usec_t deadline) {
    const uint8_t *bytes;
    buf_clear(out);
    for (ssize_t n;
         buf_len(out) < WRITE_SIZE && (n = nghttp2_session_mem_send(connection->session, &bytes)) != 0;) {
        if (n < 0)
            return -EPROTO;
        buf_append(out, (Str){(const char *)bytes, (size_t)n});
    }
    TRY(conn_write(connection->conn, buf_str(out), deadline));
    cond_broadcast(&connection->written);
    return buf_len(out) > 0;
}

static int write_all_frames(Http2 *connection) {
    _buf_ Buf out = {};
    for (;;) {
        TRY(fiber_maybe_yield());
        if (TRY(write_some(connection, &out, after(HTTP_STALL))))
            continue;
        if (!nghttp2_session_want_read(connection->session) &&
            !nghttp2_session_want_write(connection->session))
            return 0;
        TRY(cond_wait(&connection->to_write, NEVER));
    }
}

static int read_all_frames(Http2 *connection) {
    Buf *in = &connection->conn->in;
    for (;;) {
        if (nghttp2_session_mem_recv(connection->session, (const uint8_t *)buf_str(in).ptr, buf_len(in)) < 0)
            return -EPROTO;
        buf_clear(in);
        cond_broadcast(&connection->to_write);

        /* A client that reads nothing cannot make us queue answers without end. */
        while (connection->service &&
               nghttp2_session_get_outbound_queue_size(connection->session) > MAX_QUEUED_FRAMES)
            TRY(cond_wait(&connection->written, NEVER));

        int r;
        while ((r = conn_fill(connection->conn, connection->service ? after(connection->service->idle)
                                                                    : NEVER)) == -ETIMEDOUT &&
               !LIST_EMPTY(&connection->streams)) {
        }
        if (r <= 0)
            return r;
    }
}

static void mark_dead(Http2 *connection) {
    Stream *stream;
    connection->is_dead = true;
    LIST_FOREACH(stream, &connection->streams, link)
        mark_closed(stream, NGHTTP2_CONNECT_ERROR);
    fiber_group_cancel(&connection->io);
}

static void run_writer(void *connection) {
    write_all_frames(connection);
    mark_dead(connection);
}

static void run_reader(void *argument) {
    Http2 *connection = argument;
    if (read_all_frames(connection) == -ETIMEDOUT &&
        nghttp2_session_terminate_session(connection->session, NGHTTP2_NO_ERROR) == 0) {
        cond_broadcast(&connection->to_write);
        fiber_sleep(LAST_WRITE_TIME);
    }
    mark_dead(connection);
}

static void open_session(Http2 *connection) {
    nghttp2_session_callbacks *callbacks;
    nghttp2_option *options;
    if (nghttp2_session_callbacks_new(&callbacks) < 0 || nghttp2_option_new(&options) < 0)
        abort();
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_frame_not_send_callback(callbacks, on_frame_not_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    nghttp2_option_set_no_auto_window_update(options, true);
    nghttp2_option_set_no_closed_streams(options, true);
    nghttp2_option_set_max_send_header_block_length(options, (size_t)2 * HTTP_MAX_HEAD);
    if ((connection->service ? nghttp2_session_server_new2 : nghttp2_session_client_new2)(
            &connection->session, callbacks, connection, options) < 0)
        abort();
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
}

static Http2 *start(Conn *conn, const Http2Service *service) {
    Http2 *connection = NEW(Http2);
    *connection = (Http2){.conn = conn, .service = service};
    open_session(connection);
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, service ? SERVER_WINDOW : CLIENT_WINDOW},
        {service ? NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS : NGHTTP2_SETTINGS_ENABLE_PUSH,
         service ? MAX_STREAMS : 0},
    };
    nghttp2_submit_settings(connection->session, NGHTTP2_FLAG_NONE, settings, COUNT(settings));
    nghttp2_session_set_local_window_size(connection->session, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW);
    fiber_spawn(&connection->io, run_writer, connection);
    fiber_spawn(&connection->io, run_reader, connection);
    return connection;
}

void http2_serve(Conn *conn, const Http2Service *service) {
    Http2 *connection = start(conn, service);
    fiber_group_wait_below(&connection->io, 1, NEVER);
    http2_free(connection);
}

Http2 *http2_connect(Conn *conn) {
    return start(conn, NULL);
}

bool http2_takes_requests(Http2 *connection) {
    return !connection->is_dead && nghttp2_session_check_request_allowed(connection->session);
}

bool http2_server_requires_http1(const Http2 *connection) {
    return connection->requires_http1;
}

void http2_free(Http2 *connection) {
    fiber_group_stop(&connection->io);
    fiber_group_stop(&connection->handlers);
    for (Stream *stream = LIST_FIRST(&connection->streams), *next; stream; stream = next) {
        next = LIST_NEXT(stream, link);
        http2_stream_close(&stream->public); /* its request was cut short */
    }
    nghttp2_session_del(connection->session);
    free(connection);
}
