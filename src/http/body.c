#include "http/body.h"

enum {
    MAX_LINE = 8 * KIB,
    MAX_TRAILERS = 16 * KIB,
    MAX_SIZE_DIGITS = 15,
    MAX_STEP = 1 * MIB,
};

HttpBody http_body_start(const HttpHead *head) {
    HttpBody body = {.framing = head->framing, .state = BODY_DATA};
    if (head->framing == HTTP_CHUNKED)
        body.state = BODY_CHUNK_SIZE;
    else if (head->framing == HTTP_UNTIL_CLOSE)
        body.remaining = UINT64_MAX;
    else if (head->framing == HTTP_SIZED && head->length > 0)
        body.remaining = head->length;
    else
        body.state = BODY_DONE;
    return body;
}

/* RFC 9112 §7.1. Extensions are dropped. */
static int take_chunk_size(HttpBody *body, Str line, Error *err) {
    Str digits, extensions;
    str_cut(line, ';', &digits, &extensions);
    bool valid = digits.len > 0 && digits.len <= MAX_SIZE_DIGITS && !str_has_control(extensions);
    for (size_t i = 0; valid && i < digits.len; i++) {
        valid = hex_digit(digits.ptr[i]) >= 0;
        body->remaining = body->remaining << 4 | (hex_digit(digits.ptr[i]) & 0xf);
    }
    if (!valid)
        return fail(err, -EBADMSG, "a chunk's size is malformed");
    body->state = body->remaining ? BODY_DATA : BODY_TRAILERS;
    return 0;
}

static int take_trailer(HttpBody *body, Str line, Error *err) {
    if (line.len == 0) {
        body->state = BODY_DONE;
        return 0;
    }
    HttpField field;
    TRY(http_parse_field(line, &field, err));
    if (http_is_hop_by_hop(field.name) || buf_len(&body->trailers) + line.len > MAX_TRAILERS)
        return fail(err, -EBADMSG,
                    "the trailers are too long, or include a framing field"); /* RFC 9110 §6.5.1 */
    buf_printf(&body->trailers, "%.*s: %.*s\r\n", (int)field.name.len, field.name.ptr, (int)field.value.len,
               field.value.ptr);
    return 0;
}

static int take_line(HttpBody *body, Str line, Error *err) {
    if (!str_strip_suffix(&line, STR("\r")))
        return fail(err, -EBADMSG, "a chunk's line ends without CR LF");
    if (body->state == BODY_CHUNK_SIZE)
        return take_chunk_size(body, line, err);
    if (body->state == BODY_TRAILERS)
        return take_trailer(body, line, err);
    body->state = BODY_CHUNK_SIZE;
    return line.len == 0 ? 0 : fail(err, -EBADMSG, "a chunk is longer than its size");
}

int http_body_decode(HttpBody *body, Str input, Str *data, Error *err) {
    *data = STR("");
    if (body->state == BODY_DONE)
        return 0;

    if (body->state == BODY_DATA) {
        *data = str_head(input, MIN(body->remaining, MAX_STEP));
        body->remaining -= data->len;
        body->total += data->len;
        if (body->remaining == 0)
            body->state = body->framing == HTTP_CHUNKED ? BODY_CHUNK_END : BODY_DONE;
        return (int)data->len;
    }

    Str line, rest;
    if (!str_cut(str_head(input, MAX_LINE), '\n', &line, &rest))
        return input.len < MAX_LINE ? 0 : fail(err, -EBADMSG, "a chunk's line exceeds %d bytes", MAX_LINE);
    TRY(take_line(body, line, err));
    return (int)line.len + 1;
}

void http_body_encode(Buf *out, HttpFraming framing, Str data) {
    bool chunk = framing == HTTP_CHUNKED && data.len > 0;
    if (chunk)
        buf_printf(out, "%zx\r\n", data.len);
    buf_append(out, data);
    if (chunk)
        buf_append(out, STR("\r\n"));
}

void http_body_encode_end(Buf *out, HttpFraming framing, Str trailers) {
    if (framing != HTTP_CHUNKED)
        return;
    buf_append(out, STR("0\r\n"));
    buf_append(out, trailers);
    buf_append(out, STR("\r\n"));
}

void http_body_free(HttpBody *body) {
    buf_free(&body->trailers);
}
