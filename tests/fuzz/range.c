/* A guest's Range and a server's Content-Range, on a line each, and then the content. */
#include "fuzz.h"

#include "gateway/redact/response.h"

static Str rest;

static int read_input(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    *ret = str_head(rest, 7);
    rest = str_skip(rest, 7);
    return ret->len > 0;
}

static void fuzz(Str input) {
    _cleanup_(matcher_free) SecretMatcher matcher = {}, untrusted = {};
    _cleanup_(response_filter_free) ResponseFilter filter = {.redactor = {&matcher, &untrusted}};
    _head_ HttpHead request = {.method = STR("GET")}, response = {.status = 206, .framing = HTTP_CHUNKED};
    _buf_ Buf out = {};
    Str asked, stated;
    str_cut(input, '\n', &asked, &input);
    str_cut(input, '\n', &stated, &rest);
    matcher_add(&matcher, STR("secret"), STR("?"));
    matcher_add(&untrusted, STR("cookie"), STR("?"));
    matcher_add(&untrusted, STR("a cook"), STR("?"));
    http_add_field(&request, STR("Range"), asked);
    http_add_field(&response, STR("Content-Range"), stated);
    response_filter_prepare_request(&filter, &request);

    HttpSource source = {read_input};
    if (response_filter_start(&filter, &response, &source, NULL) < 0 ||
        http_source_read_all(&filter.content, &out, SIZE_MAX, NEVER, NULL) < 0)
        return;
    assert(response.framing != HTTP_SIZED || response.length == buf_len(&out));
    assert(!memmem(buf_str(&out).ptr, buf_len(&out), "secret", strlen("secret")));
}
