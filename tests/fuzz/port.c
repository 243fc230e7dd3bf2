/* A request for a guest's port, from a stranger. */
#include "fuzz.h"

#include "api/port_token.h"

static void fuzz(Str input) {
    _head_ HttpHead head = {};
    _buf_ Buf cookies = {};
    uint16_t port;
    Str id;
    PortToken token;
    if (http_parse_request(input, &head, &(Error){}) <= 0 || !port_parse_host(&head, &port, &id))
        return;
    TokenPlace place = port_find_token(&head, "secret", port, &token, &cookies);
    assert(place == TOKEN_ABSENT);
    assert(!str_has(buf_str(&cookies), '\n'));
}
