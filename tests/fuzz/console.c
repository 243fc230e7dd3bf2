/* A request for the console, from a stranger. */
#include "fuzz.h"

#include "api/console/passes.h"

static void fuzz(Str input) {
    _head_ HttpHead head = {};
    Visit visit = {"one"};
    if (http_parse_request(input, &head, &(Error){}) <= 0 ||
        origin_parse(http_field(&head, STR("Origin")), &visit.origin, &(Error){}) < 0)
        return;
    host_is_fixed(&head);

    Passes passes = {};
    json_auto_t *pass = NULL;
    assert(pass_issue(&passes, PASS_SESSION, &(Caller){.role = ROLE_ADMIN}, &visit, &pass, &(Error){}) == 0);
    assert(!origin_has_sent(&visit.origin, &head) || passes_expect(&passes, &head));
    assert(pass_check(&passes, &head, "/v1", &(Caller){}, &visit, &(Error){}) == ERR_UNAUTHENTICATED);
    passes_expire(&passes, NEVER);
}
