/* A site's Set-Cookie fields and a guest's Cookie fields, line by line in turn. */
#include "fuzz.h"

#include "secret/cookie_jar.h"

static void check_storable(const Cookie *cookie) {
    _jar_ Jar copy = {};
    json_auto_t *json = cookie_to_json(cookie);
    int r = cookie_from_json(json, &copy.slots[0], NULL);
    assert(r == 0 && streq(copy.slots[0]->value, cookie->value));
}

static void fuzz(Str input) {
    _jar_ Jar jar = {};
    for (Str set, sent; str_next(&input, '\n', &set) && str_next(&input, '\n', &sent);) {
        _head_ HttpHead request = {.method = STR("GET"), .target = STR("/a/b")}, response = {};
        JarRequest jar_request = {&(Host){"www.shop.com"}, 443, &request, "keeper", sent.len % 2,
                                  1700000000 * SEC};
        http_add_field(&request, STR("Cookie"), sent);
        http_add_field(&response, STR("Set-Cookie"), set);
        jar_capture_response(&jar, &jar_request, &response);

        SetCookie shown = set_cookie_parse(response.fields[0].value, jar_request.now);
        assert(!shown.is_http_only || !shown.value.len ||
               str_strip_prefix(&shown.value, STR(COOKIE_PLACEHOLDER)));
        _head_ HttpHead filled = http_head_borrow(&request);
        jar_fill_request(&jar, &jar_request, &filled);
    }
    FOR_EACH(slot, jar.slots)
        if (*slot)
            check_storable(*slot);
}
