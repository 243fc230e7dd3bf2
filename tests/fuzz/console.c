/* A request for the console, from a stranger. */
#include "fuzz.h"

#include "api/console/tokens.h"

static void fuzz(Str input) {
    _head_ HttpHead head = {};
    ConsoleSession visit = {"one"};
    if (http_parse_request(input, &head, &(Error){}) <= 0 ||
        origin_parse(http_field(&head, STR("Origin")), &visit.origin, &(Error){}) < 0)
        return;
    host_is_address_or_localhost(&head);

    ConsoleTokens passes = {};
    json_auto_t *pass = NULL;
    assert(console_token_issue(&passes, CONSOLE_SESSION, &(Caller){.role = ROLE_ADMIN}, &visit, &pass,
                               &(Error){}) == 0);
    assert(!origin_is_sender(&visit.origin, &head) || console_tokens_have_host(&passes, &head));
    assert(console_token_check(&passes, &head, "/v1", &(Caller){}, &visit, &(Error){}) ==
           ERR_UNAUTHENTICATED);
    console_tokens_expire(&passes, NEVER);
}
