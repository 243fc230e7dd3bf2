#include "http/stream.h"

int http_source_read_all(HttpSource *source, Buf *out, size_t limit, usec_t deadline, Error *err) {
    while (buf_len(out) <= limit) {
        Str piece;
        int r = source->read(source, &piece, deadline, err);
        if (r <= 0)
            return r == -ETIMEDOUT ? 0 : r < 0 ? r : 1;
        buf_append(out, piece);
    }
    return 0;
}

int http_stream_respond(HttpStream *stream, HttpHead *head, Str body) {
    head->framing = HTTP_SIZED;
    head->has_length = body.len > 0;
    head->length = body.len;
    TRY(stream->type->send_head(stream, head));
    if (body.len > 0)
        TRY(stream->type->send_piece(stream, body));
    return stream->type->send_end(stream, STR(""));
}
