#include "api/e2b/envd/connect.h"

#include "api/e2b/conventions.h"
#include "api/router.h"
#include "async/socket.h"

#define STREAM_TYPE "application/connect+json"
#define MESSAGE_TIMEOUT (30 * SEC)
#define DEFAULT_KEEPALIVE (90 * SEC)
#define MAX_HEADER_NUMBER UINT64_C(9999999999)

int envelope_parse(Str input, Str *message, Error *err) {
    Reader reader = {.rest = input};
    uint8_t flags = read_u8(&reader);
    uint32_t length = read_u32(&reader);
    if (flags != 0)
        return fail(err, -EBADMSG, "a frame of the request has flags; send plain, uncompressed messages");
    if (length > ENVELOPE_MAX_MESSAGE)
        return fail(err, -E2BIG, "a message exceeds %d bytes; send it in parts", ENVELOPE_MAX_MESSAGE);
    Str bytes = read_bytes(&reader, length);
    if (reader.failed)
        return 0;
    *message = bytes;
    return (int)(input.len - reader.rest.len);
}

void envelope_write(Buf *out, uint8_t flags, const json_t *message) {
    _buf_ Buf text = {};
    json_append(&text, message);
    buf_put_uint(out, flags, 1);
    buf_put_blob(out, buf_str(&text));
}

static const struct Code {
    int result;
    unsigned status;
    const char *name;
} codes[] = {
    {-EIO, 500, "internal"}, /* and whatever is not listed */
    {-EINVAL, 400, "invalid_argument"},
    {-EBADMSG, 400, "invalid_argument"},
    {-EISDIR, 400, "invalid_argument"},
    {-ENOTDIR, 400, "invalid_argument"},
    {-ELOOP, 400, "invalid_argument"},
    {-EXDEV, 400, "invalid_argument"},
    {-ENAMETOOLONG, 400, "invalid_argument"},
    {-E2BIG, 400, "invalid_argument"},
    {-EFBIG, 400, "invalid_argument"},
    {-EPIPE, 400, "failed_precondition"},
    {-ENOTEMPTY, 400, "failed_precondition"},
    {ERR_LIMIT_REACHED, 400, "out_of_range"},
    {ERR_UNKNOWN_USER, 401, "unauthenticated"},
    {-EACCES, 403, "permission_denied"},
    {-EPERM, 403, "permission_denied"},
    {-ENOENT, 404, "not_found"},
    {-ESRCH, 404, "not_found"},
    {-EEXIST, 409, "already_exists"},
    {-EAGAIN, 429, "resource_exhausted"},
    {-ENOSPC, 429, "resource_exhausted"},
    {ERR_DATA_LOST, 500, "data_loss"},
    {-EOPNOTSUPP, 501, "unimplemented"},
    {ERR_REQUEST_TIMEOUT, 504, "deadline_exceeded"},
    {-ETIMEDOUT, 504, "deadline_exceeded"},
};

static json_t *shape_error(unsigned *status, int result, const char *message) {
    const struct Code *code = codes;
    if (result == ERR_NOT_RUNNING)
        return e2b_traffic_error_shape(status, result, message);
    FOR_EACH(each, codes)
        if (each->result == result)
            code = each;
    *status = code->status;
    return json_pack("{ss, ss}", "code", code->name, "message", message);
}

static int send_frame(Request *request, uint8_t flags, json_t *message) {
    _buf_ Buf frame = {};
    envelope_write(&frame, flags, message);
    json_decref(message);
    if (!request->streaming)
        TRY(respond_begin(request, STR(STREAM_TYPE)));
    return respond_bytes(request, buf_str(&frame));
}

int connect_send(Request *request, json_t *message) {
    return send_frame(request, 0, message);
}

/* If the sandbox stops in mid-stream, the connection is reset, which makes a client ask /health for the
 * reason. Python's SDK 2.45 would take an orderly close to mean that the sandbox had timed out. */
static int finish_stream(Request *request, int result, const Error *err) {
    if (result == ERR_NOT_RUNNING && request->streaming)
        tcp_reset_on_close(request->client->conn.fd);
    if (result == ERR_NOT_RUNNING || result == -ECANCELED || (result < 0 && !err->message[0]))
        return result;
    json_t *error = result < 0 ? shape_error(&(unsigned){0}, result, err->message) : NULL;
    return send_frame(request, ENVELOPE_LAST, json_pack("{so*}", "error", error));
}

int connect_run(Request *request, const Route *route, Error *err) {
    bool is_stream = route->flags & ROUTE_STREAMS_BODY;
    Str type, wanted = is_stream ? STR(STREAM_TYPE) : STR("application/json");
    request->error_shape = shape_error;
    str_cut(http_field(&request->head, STR("Content-Type")), ';', &type, &(Str){});
    if (!str_equal_nocase(type, wanted))
        return fail(err, -EOPNOTSUPP, "Airlock speaks Connect in JSON alone; send %s", wanted.ptr);
    int r = router_run(request, route, err);
    return is_stream ? finish_stream(request, r, err) : r;
}

int connect_receive(Request *request, Buf *pending, usec_t deadline, Error *err) {
    for (Str message, piece;; buf_append(pending, piece)) {
        int used = TRY(envelope_parse(buf_str(pending), &message, err));
        if (used > 0) {
            json_decref(TAKE(request->json));
            TRY(router_parse_json(message, &request->json, err));
            buf_consume(pending, (size_t)used);
            return 1;
        }
        if (TRY(http_read_piece(&request->client->conn, &request->body, &piece, deadline, err)) == 0)
            return buf_len(pending) ? fail(err, -EBADMSG, "the request ends within a frame; send all of it")
                                    : 0;
    }
}

static int header_number(const Request *request, const char *name, uint64_t *ret, Error *err) {
    Str text = http_field(&request->head, str_from(name));
    if (text.ptr && str_to_u64(text, MAX_HEADER_NUMBER, ret) < 0)
        return fail(err, -EINVAL, "%s is not a whole number; give up to ten digits", name);
    return 0;
}

int connect_open(Request *request, ConnectStream *ret, Error *err) {
    _buf_ Buf pending = {};
    uint64_t milliseconds = 0, seconds = 0;
    usec_t deadline = after(MESSAGE_TIMEOUT);
    int count = TRY(connect_receive(request, &pending, deadline, err));
    count += TRY(connect_receive(request, &pending, deadline, err));
    if (count != 1)
        return fail(err, -EINVAL, "this method takes one message; send exactly one frame");
    TRY(header_number(request, "Connect-Timeout-Ms", &milliseconds, err));
    TRY(header_number(request, "Keepalive-Ping-Interval", &seconds, err));
    *ret = (ConnectStream){request, milliseconds * MSEC, milliseconds ? after(milliseconds * MSEC) : NEVER,
                           seconds ? seconds * SEC : DEFAULT_KEEPALIVE};
    return 0;
}

int connect_timed_out(Error *err) {
    return fail(err, -ETIMEDOUT, "the timeout ran out; give a longer one, or 0 for none");
}

int connect_await(const ConnectStream *stream, Call *call, json_t *keepalive, Error *err) {
    for (;;) {
        Error why;
        usec_t next = after(stream->keepalive);
        int r = call_await(call, MIN(next, stream->deadline), &why);
        if (r != -ETIMEDOUT)
            return r < 0 ? fail(err, r, "%s", why.message) : 0;
        if (next >= stream->deadline)
            return connect_timed_out(err);
        TRY(connect_send(stream->request, json_incref(keepalive)));
    }
}
