/* An HTTP/2 connection, from a guest if the input begins with the preface, and otherwise from an upstream. */
#include "fuzz.h"

#include "async/socket.h"
#include "http/http2.h"

static void serve(void *context, HttpStream *stream, HttpHead *request, int error, const Error *why) {
    _buf_ Buf body = {}, wire = {};
    _head_ HttpHead again = {};
    if (error == 0) {
        http_write_head(&wire, request);
        int length = http_parse_request(buf_str(&wire), &again, NULL);
        assert(length == ERR_HEADERS_TOO_LARGE ||
               ((size_t)length == buf_len(&wire) && again.n_fields == request->n_fields));
        http_source_read_all(&stream->content, &body, SIZE_MAX, NEVER, NULL);
    }
    http_stream_respond(stream, &(HttpHead){.status = 200}, buf_str(&body));
}

static void ask(Conn *conn) {
    _head_ HttpHead request = {.method = STR("GET"), .target = STR("/")}, response = {};
    _buf_ Buf body = {};
    Http2 *connection = http2_connect(conn);
    HttpStream *stream = http2_stream_open(connection);
    http_add_field(&request, STR("Host"), STR("a.test"));
    if (stream->type->send_head(stream, &request) == 0 &&
        stream->type->read_response(stream, &response, NULL) == 0)
        http_source_read_all(&stream->content, &body, SIZE_MAX, NEVER, NULL);
    http2_stream_close(stream);
    http2_free(connection);
}

typedef struct {
    Conn conn;
    Str input;
} Peer;

/* In pieces, so that the other fibers have their turns in between. */
static void speak(void *argument) {
    Peer *peer = argument;
    for (Str rest = peer->input; rest.len > 0 && fiber_sleep(0) == 0; rest = str_skip(rest, 64))
        conn_write(&peer->conn, str_head(rest, 64), 0);
    fiber_sleep(0);
    conn_close(&peer->conn);
}

static int converse(void *argument) {
    int ends[2];
    size_t free_streams = 3;
    TRY(unix_pair(ends));
    _conn_ Conn conn = {.fd = ends[0]};
    Peer peer = {{.fd = ends[1]}, *(Str *)argument};
    _group_ FiberGroup speaker = {};
    fiber_spawn(&speaker, speak, &peer);
    if (str_equal(str_head(peer.input, 3), STR("PRI")))
        http2_serve(&conn, &(Http2Service){serve, NULL, &free_streams, NEVER});
    else
        ask(&conn);
    return free_streams == 3 ? 0 : -EPROTO;
}

static void fuzz(Str input) {
    int r = fiber_main(converse, &input);
    assert(r == 0);
}
