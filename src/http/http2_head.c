#include "http/http2_head.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"

static Buf *slot_for(Http2Block *block, Str name) {
    return str_equal(name, STR(":method"))      ? &block->method
           : str_equal(name, STR(":path"))      ? &block->path
           : str_equal(name, STR(":authority")) ? &block->authority
           : str_equal(name, STR(":status"))    ? &block->status
           : str_equal(name, STR("cookie"))     ? &block->cookies
                                                : NULL;
}

void http2_block_add(Http2Block *block, Str name, Str value) {
    Buf *slot = slot_for(block, name);
    bool is_implied = str_equal(name, STR(":scheme")) ||
                      (str_equal(name, STR("host")) && str_equal_nocase(value, buf_str(&block->authority)));
    if ((block->size += name.len + value.len + 4) > HTTP_MAX_HEAD)
        block->error = ERR_HEADERS_TOO_LARGE;
    else if (str_has(value, '\n') || str_has(value, '\r') || (!slot && !is_implied && !http_is_token(name)))
        block->error = -EBADMSG; /* RFC 9113 §8.2.1 */
    if (block->error || is_implied)
        return;

    if (slot) {
        buf_append(slot, buf_len(slot) ? STR("; ") : STR("")); /* §8.2.3 */
        buf_append(slot, value);
        return;
    }
    buf_append(&block->lines, name);
    buf_append(&block->lines, STR(": "));
    buf_append(&block->lines, value);
    buf_append(&block->lines, STR("\r\n"));
}

void http2_block_free(Http2Block *block) {
    Buf *const all[] = {&block->method, &block->path,    &block->authority,
                        &block->status, &block->cookies, &block->lines};
    FOR_EACH(buf, all)
        buf_free(*buf);
    *block = (Http2Block){};
}

static void put_between(Buf *text, Str before, const Buf *middle, Str after) {
    buf_append(text, before);
    buf_append(text, buf_str(middle));
    buf_append(text, after);
}

/* The head is a response to `request_method`, or a request if that is absent. */
static int parse(Http2Block *block, Buf *text, bool is_last, Str request_method, HttpHead *ret, Error *err) {
    if (block->error)
        return fail(err, block->error,
                    block->error == ERR_HEADERS_TOO_LARGE ? "the headers are too long"
                                                          : "a header is malformed");
    if (buf_len(&block->cookies))
        put_between(text, STR("cookie: "), &block->cookies, STR("\r\n"));
    put_between(text, STR(""), &block->lines, STR("\r\n"));

    _head_ HttpHead head = {};
    size_t length =
        (size_t)TRY(request_method.ptr ? http_parse_response(buf_str(text), request_method, &head, err)
                                       : http_parse_request(buf_str(text), &head, err));
    bool may_have_body = !request_method.ptr || head.framing != HTTP_NO_BODY;
    if (length != buf_len(text) || head.framing == HTTP_CHUNKED ||
        (is_last && may_have_body && head.length > 0))
        return fail(err, -EBADMSG, "the headers contradict the frames"); /* §8.1.1 */

    /* With no length, the stream's end says where the content does. */
    if (may_have_body && !is_last && head.length == 0 && (request_method.ptr || !head.has_length)) {
        head.framing = HTTP_CHUNKED;
        head.has_length = false;
    } else if (head.framing == HTTP_UNTIL_CLOSE) {
        head.framing = HTTP_SIZED;
    }
    head.reason = (Str){};
    *ret = head;
    head = (HttpHead){};
    return 0;
}

int http2_block_to_request(Http2Block *block, bool is_last, HttpHead *ret, Error *err) {
    _buf_ Buf text = {};
    put_between(&text, STR(""), &block->method, STR(" "));
    put_between(&text, STR(""), buf_len(&block->path) ? &block->path : &block->authority,
                STR(" HTTP/1.1\r\n"));
    if (buf_len(&block->authority))
        put_between(&text, STR("Host: "), &block->authority, STR("\r\n"));
    return parse(block, &text, is_last, (Str){}, ret, err);
}

int http2_block_to_response(Http2Block *block, bool is_last, Str request_method, HttpHead *ret, Error *err) {
    _buf_ Buf text = {};
    put_between(&text, STR("HTTP/1.1 "), &block->status, STR(" \r\n"));
    return parse(block, &text, is_last, request_method, ret, err);
}

int http2_block_to_trailers(Http2Block *block, Buf *out) {
    TRY(block->error);
    for (Str rest = buf_str(&block->lines), line; str_next(&rest, '\n', &line);) {
        HttpField field;
        TRY(http_parse_field(str_head(line, line.len - 1), &field, NULL));
        if (!http_is_hop_by_hop(field.name))
            buf_append(out, (Str){line.ptr, line.len + 1});
    }
    return 0;
}

/* nghttp2 copies them, and puts the names in lower case. */
static void add(Http2Fields *fields, Str name, Str value) {
    *APPEND(fields->items, fields->count) =
        (nghttp2_nv){(uint8_t *)name.ptr, (uint8_t *)value.ptr, name.len, value.len};
}

void http2_fields_of_head(Http2Fields *fields, const HttpHead *head, bool is_tls) {
    if (head->status) {
        snprintf(fields->status, sizeof(fields->status), "%u", head->status);
        add(fields, STR(":status"), str_from(fields->status));
    } else {
        add(fields, STR(":method"), head->method);
        add(fields, STR(":scheme"), is_tls ? STR("https") : STR("http"));
        add(fields, STR(":authority"), http_field(head, STR("Host")));
        add(fields, STR(":path"), head->target);
    }
    for (size_t i = 0; i < head->n_fields; i++) {
        Str name = head->fields[i].name;
        if ((!http_is_hop_by_hop(name) || str_equal(name, STR("TE"))) &&
            !str_equal_nocase(name, STR("Host"))) /* §8.2.2 */
            add(fields, name, head->fields[i].value);
    }
    if (head->has_length && head->status != 204 && (!head->status || head->status >= 200)) {
        snprintf(fields->length, sizeof(fields->length), "%" PRIu64, head->length);
        add(fields, STR("content-length"), str_from(fields->length));
    }
}

void http2_fields_of_trailers(Http2Fields *fields, Str trailers) {
    HttpField field;
    for (Str line; str_next(&trailers, '\n', &line);)
        if (str_strip_suffix(&line, STR("\r")) && http_parse_field(line, &field, NULL) == 0)
            add(fields, field.name, field.value);
}

void http2_fields_free(Http2Fields *fields) {
    free(fields->items);
}
