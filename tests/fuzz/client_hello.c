/* The first bytes of a relayed connection. */
#include "fuzz.h"

#include "gateway/tls/client_hello.h"

static void fuzz(Str input) {
    _buf_ Buf name = {};
    int r = hello_read_name(input, input.len % 2, &name);
    assert(buf_len(&name) <= input.len && (r != 0 || buf_len(&name) == 0));
}
