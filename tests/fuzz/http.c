/* Heads and bodies, from a guest, an upstream or an API client. What we would forward must read back as
 * exactly one message. */
#include "fuzz.h"

#include "gateway/http/normalize.h"
#include "http/body.h"
#include "http/url.h"

static void decode_body(const HttpHead *head, Str rest) {
    _body_ HttpBody body = http_body_start(head);
    Str data;
    for (int used; (used = http_body_decode(&body, rest, &data, NULL)) > 0;
         rest = str_skip(rest, (size_t)used))
        assert((size_t)used <= rest.len && data.len <= (size_t)used);
}

static void check_forwarding(HttpHead *request) {
    _buf_ Buf wire = {}, value = {};
    _head_ HttpHead again = {};
    url_query_get(request->target, STR("a"), &value);
    if (request_normalize(request, (DialTarget){&(Host){"a.test"}, 443, true}, NULL) < 0)
        return;
    http_write_head(&wire, request);
    int length = http_parse_request(buf_str(&wire), &again, NULL);
    assert(length == ERR_HEADERS_TOO_LARGE ||
           ((size_t)length == buf_len(&wire) && again.framing == request->framing &&
            again.length == request->length && str_equal(again.target, request->target) &&
            str_equal(http_field(&again, STR("Host")), STR("a.test"))));
}

static void fuzz(Str input) {
    _head_ HttpHead head = {};
    int length = http_parse_request(input, &head, NULL);
    if (length > 0)
        check_forwarding(&head);
    else
        length = http_parse_response(input, STR("GET"), &head, NULL);
    if (length > 0)
        decode_body(&head, str_skip(input, (size_t)length));
}
