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
    _cleanup_(matcher_free) SecretMatcher matcher = {}, doubtful = {};
    _cleanup_(echo_free) Echo echo = {.scrubber = {&matcher, &doubtful}};
    _head_ HttpHead request = {.method = STR("GET")}, response = {.status = 206, .framing = HTTP_CHUNKED};
    _buf_ Buf out = {};
    Str asked, stated;
    str_cut(input, '\n', &asked, &input);
    str_cut(input, '\n', &stated, &rest);
    matcher_add(&matcher, STR("secret"), STR("?"));
    matcher_add(&doubtful, STR("cookie"), STR("?"));
    matcher_add(&doubtful, STR("a cook"), STR("?"));
    http_add_field(&request, STR("Range"), asked);
    http_add_field(&response, STR("Content-Range"), stated);
    echo_prepare_request(&echo, &request);

    HttpSource source = {read_input};
    if (echo_start(&echo, &response, &source, NULL) < 0 ||
        http_source_read_all(&echo.content, &out, SIZE_MAX, NEVER, NULL) < 0)
        return;
    assert(response.framing != HTTP_SIZED || response.length == buf_len(&out));
    assert(!memmem(buf_str(&out).ptr, buf_len(&out), "secret", strlen("secret")));
}
