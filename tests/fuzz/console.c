/* A request for the console, from a client with no key. */
#include "fuzz.h"

#include "api/console/tokens.h"

static void fuzz(Str input) {
    _head_ HttpHead head = {};
    ConsoleSession session = {"one"};
    if (http_parse_request(input, &head, &(Error){}) <= 0 ||
        origin_parse(http_field(&head, STR("Origin")), &session.origin, &(Error){}) < 0)
        return;
    host_is_address_or_localhost(&head);

    ConsoleTokens tokens = {};
    json_auto_t *token = NULL;
    assert(console_token_issue(&tokens, CONSOLE_SESSION, &(Caller){.role = ROLE_ADMIN}, &session, &token,
                               &(Error){}) == 0);
    assert(!origin_is_sender(&session.origin, &head) || console_tokens_have_host(&tokens, &head));
    assert(console_token_check(&tokens, &head, "/v1", &(Caller){}, &session, &(Error){}) ==
           ERR_UNAUTHENTICATED);
    console_tokens_expire(&tokens, NEVER);
}
