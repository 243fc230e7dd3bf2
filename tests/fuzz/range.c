/* A guest's Range and a server's Content-Range, on a line each, and then the content. */
#include "fuzz.h"

#include "gateway/echo.h"

static Str rest;

static int read_input(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    *ret = str_head(rest, 7);
    rest = str_skip(rest, 7);
    return ret->len > 0;
}

static void fuzz(Str input) {
    _cleanup_(needles_free) Needles needles = {}, doubtful = {};
    _cleanup_(echo_free) Echo echo = {.scrubber = {&needles, &doubtful}};
    _head_ HttpHead request = {.method = STR("GET")}, response = {.status = 206, .framing = HTTP_CHUNKED};
    _buf_ Buf out = {};
    Str asked, stated;
    str_cut(input, '\n', &asked, &input);
    str_cut(input, '\n', &stated, &rest);
    needles_add(&needles, STR("secret"), STR("?"));
    needles_add(&doubtful, STR("cookie"), STR("?"));
    needles_add(&doubtful, STR("a cook"), STR("?"));
    http_add_field(&request, STR("Range"), asked);
    http_add_field(&response, STR("Content-Range"), stated);
    echo_prepare_request(&echo, &request);

    HttpSource source = {read_input};
    if (echo_start(&echo, &response, &source, NULL) < 0 ||
        http_gather(&echo.content, &out, SIZE_MAX, NEVER, NULL) < 0)
        return;
    assert(response.framing != HTTP_SIZED || response.length == buf_len(&out));
    assert(!memmem(buf_str(&out).ptr, buf_len(&out), "secret", strlen("secret")));
}
