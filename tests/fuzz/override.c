/* A request's type on the first line, its coding on the second, and then its body. */
#include "fuzz.h"

#include "http/method_override.h"

static void fuzz(Str input) {
    _head_ HttpHead request = {.method = STR("POST"), .framing = HTTP_CHUNKED};
    _cleanup_(overrides_free) Overrides overrides = {};
    Str type, coding, body;
    str_cut(input, '\n', &type, &body);
    str_cut(body, '\n', &coding, &body);
    http_add_field(&request, STR("Content-Type"), type);
    if (coding.len > 0)
        http_add_field(&request, STR("Content-Encoding"), coding);
    assert(overrides_read_body(&request, body, &overrides) == 0);
    assert(overrides.methods.count == 0 || overrides_may_be_in_body(&request, str_head(body, 8)));
    FOR_EACH_OF(method, overrides.methods.items, overrides.methods.count)
        assert(http_is_token(str_from(*method)));
}
