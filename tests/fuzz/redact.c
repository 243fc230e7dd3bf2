/* A response from a secret's destination: the first byte says how it is coded or framed. */
#include "fuzz.h"

#include "gateway/redact/response.h"
#include "gateway/redact/websocket.h"

#define SECRET "sec/ret%"

static Str rest;

static int read_input(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    *ret = str_head(rest, 7);
    rest = str_skip(rest, 7);
    return ret->len > 0;
}

static void fuzz(Str input) {
    static const char *const codings[] = {"identity", "gzip",     "deflate", "br",
                                          "zstd",     "gzip, br", "grpc",    "websocket"};
    _cleanup_(matcher_free) SecretMatcher matcher = {};
    _cleanup_(response_filter_free) ResponseFilter filter = {.redactor.matcher = &matcher};
    _head_ HttpHead response = {.status = 200, .framing = HTTP_CHUNKED};
    _buf_ Buf in = {}, out = {};
    const char *coding = codings[read_u8(&(Reader){input, false}) % COUNT(codings)];
    matcher_add(&matcher, STR(SECRET), STR("?"));
    rest = str_skip(input, 1);
    if (streq(coding, "websocket")) {
        _cleanup_(websocket_filter_free) WebSocketFilter frames = {.redactor = &filter.redactor};
        buf_append(&in, rest);
        websocket_filter_pass(&frames, &in, &out, NULL);
        return;
    }

    bool is_grpc = streq(coding, "grpc");
    http_add_field(&response, is_grpc ? STR("Content-Type") : STR("Content-Encoding"),
                   str_from(is_grpc ? "application/grpc" : coding));
    http_add_field(&response, STR("grpc-encoding"), STR("gzip"));
    HttpSource source = {read_input};
    if (response_filter_start(&filter, &response, &source, NULL) == 0)
        http_source_read_all(&filter.content, &out, 64 * KIB, NEVER, NULL);
    assert(is_grpc || !memmem(buf_str(&out).ptr, buf_len(&out), SECRET, strlen(SECRET)));
}
