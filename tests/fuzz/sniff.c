/* The first bytes of a client, or of a server, on a port that may not be a web server's. */
#include "fuzz.h"

#include "gateway/sniff.h"
#include "gateway/tls/client_hello.h"

static void fuzz(Str input) {
    RequestLine whole = {}, halves = {};
    Str half = str_head(input, input.len / 2);
    sniff_request(&halves, half);
    bool is_request = sniff_request(&whole, input);
    assert(sniff_request(&halves, str_skip(input, half.len)) == is_request);
    assert(sniff_response(half) == SNIFF_UNCLEAR || sniff_response(half) == sniff_response(input));
    assert(half.len == 0 || hello_may_begin(half) || !hello_may_begin(input));
}
