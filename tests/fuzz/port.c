/* A request for a guest's port, from a client with no key. */
#include "fuzz.h"

#include "api/port_token.h"

static void fuzz(Str input) {
    _head_ HttpHead head = {};
    _buf_ Buf cookies = {};
    _strv_ Strv tokens = {};
    uint16_t port;
    Str id;
    if (http_parse_request(input, &head, &(Error){}) <= 0 || !port_parse_host(&head, &port, &id))
        return;
    port_tokens_in_head(&head, &tokens);
    for (size_t i = 0; i < tokens.count; i++)
        assert(memmem(input.ptr, input.len, tokens.items[i], strlen(tokens.items[i])));

    port_guest_cookies(&head, &cookies);
    assert(!str_has(buf_str(&cookies), '\n'));
    for (Str rest = buf_str(&cookies), pair; str_next(&rest, ';', &pair);) {
        pair = str_trim(pair);
        assert(!str_strip_prefix(&pair, STR(PORT_TOKEN_NAME "=")));
    }
}
