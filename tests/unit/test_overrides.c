#include "test.h"

#include "config/policy_file.h"
#include "http/method_override.h"
#include "policy/verdict.h"

#define PAIRS "application/x-www-form-urlencoded"
#define JSON "application/json"
#define PARTS "multipart/form-data; boundary=B"
#define PART(head, value) "--B\r\n" head "\r\n\r\n" value "\r\n"
#define NAMED(name) "Content-Disposition: form-data; name=" name
#define END "--B--\r\n"

/* `expected` lists the methods, with commas. */
static void check(const char *type, Str body, const char *expected) {
    _head_ HttpHead request = {.method = STR("POST"), .framing = HTTP_CHUNKED};
    _cleanup_(overrides_free) Overrides overrides = {};
    _strv_ Strv methods = {};
    _buf_ Buf found = {};
    if (type)
        http_add_field(&request, STR("Content-Type"), str_from(type));
    if (overrides_may_be_in_body(&request, body))
        assert_ok(overrides_read_body(&request, body, &overrides));
    overrides_list(&overrides, &methods);
    for (size_t i = 0; i < methods.count; i++)
        buf_printf(&found, "%s%s", i ? "," : "", methods.items[i]);
    assert_string_equal(buf_cstr(&found), expected);
}

TEST(an_override_is_found_in_any_spelling_among_any_other_fields) {
    FOR_EACH_CASE(1000) {
        _buf_ Buf noise = {}, pairs = {}, json = {}, parts = {};
        any_text(&noise, 0, 60, "ab_method-{}[]: ");
        const char *other = buf_cstr(&noise);
        buf_printf(&pairs, "a=%s&", other);
        buf_printf(&json, "{\"a\": [{\"_method\": \"PUT\"}, \"\\\"%s\\\\\"], \"", other);
        for (const char *c = "_method"; *c; c++) {
            buf_printf(&pairs, any_below(2) ? "%c" : "%%%02x", *c);
            buf_printf(&json, any_below(2) ? "%c" : "\\u%04X", *c);
        }
        buf_printf(&pairs, "=del%%45te&b=%s", other);
        buf_printf(&json, "\" :\n\"del\\u0045te\", \"b\": \"%s\"}", other);
        buf_printf(&parts, PART(NAMED("a"), "%s") PART(NAMED("\"_method\""), "delete") END, other);
        check(PAIRS, buf_str(&pairs), "DELETE");
        check(JSON, buf_str(&json), "DELETE");
        check(PARTS, buf_str(&parts), "DELETE");
    }
}

TEST(an_override_is_found_wherever_some_framework_would) {
    static const char *const cases[][2] = {
        {NULL, "_method=DELETE"},
        {"", "_method=DELETE"},
        {"Application/X-WWW-Form-URLencoded, text/plain", "a=1;_METHOD=DELETE%00"},
        {PAIRS, "++.method=DELETE"},
        {PAIRS, "_method%00x=DELETE"},
        {PAIRS, "[_method]=DELETE&_method[]=delete"},
        {"text/plain; x=/json", "\xef\xbb\xbf {\"_method\":\"DELETE\"}"},
        {"multipart/mixed; boundary=\"B\"", "preamble\r\n" PART("content-id: _method", "DELETE") END},
        {PARTS, PART(NAMED("a; NAME = '\\_met\\hod'"), "DELETE") END},
        {PARTS, END PART(NAMED(".method"), "DELETE")},
    };
    FOR_EACH(item, cases)
        check((*item)[0], str_from((*item)[1]), "DELETE");
}

TEST(what_only_resembles_an_override_is_none) {
    static const char *const cases[][2] = {
        {PAIRS,
         "payment_method=card&method=DELETE&_methods=DELETE&a=_method%3DDELETE&user[_method]=PUT&_method="},
        {"text/plain", "_method=DELETE"},
        {JSON, "{\"a\": \"_method\", \"b\": \"\\\"_method\\\": \\\"DELETE\\\"\", \"_method\": null}"},
        {JSON, "[{\"_method\": \"DELETE\"}]"},
        {"multipart/form-data; boundary=----WebKitFormBoundaryx", "------WebKitFormBoundaryx--\r\n"},
        {PARTS,
         PART(NAMED("f; filename=_method; filename*=utf-8''a"), NAMED("_method") "\r\n\r\nDELETE") END},
    };
    FOR_EACH(item, cases)
        check((*item)[0], str_from((*item)[1]), "");
}

TEST(a_body_that_parsers_disagree_over_may_name_any_method) {
    static const char *const cases[][2] = {
        {PAIRS "; charset=ibm037", "a=1"},
        {PAIRS, "_method=OPT%C4%B1ONS"},
        {JSON "; charset=utf-16", "\xff\xfe{"},
        {JSON, "{\"_method\": [\"DELETE\"]}"},
        {"multipart/form-data", "_method=DELETE"},
        {PARTS "; boundary=C", END},
        {"multipart/form-data; xboundary=C; boundary=B", END},
        {PARTS, "--B\n" NAMED("_method") "\n\nDELETE\n" END},
        {PARTS, PART(NAMED("\r\n _method"), "DELETE") END},
        {PARTS, PART("Content-Disposition: form-data; name*=utf-8''%5Fmethod", "DELETE") END},
        {PARTS, PART(NAMED("\"=?utf-8?B?X21ldGhvZA==?=\""), "DELETE") END},
        {PARTS, PART(NAMED("_method") "\r\nContent-Transfer-Encoding: base64", "REVMRVRF") END},
    };
    FOR_EACH(item, cases)
        check((*item)[0], str_from((*item)[1]), METHOD_ANY);
}

TEST(an_unreadable_override_gets_the_strictest_verdict_of_any_method) {
    static const struct {
        const char *policy;
        Action action;
    } cases[] = {
        {"allow: a.test", ACTION_ALLOW},
        {"allow: a.test\ndeny: {host: a.test, methods: DELETE, paths: /other}", ACTION_ALLOW},
        {"allow: a.test\nask: {host: a.test, methods: DELETE}", ACTION_ASK},
        {"allow: a.test\ndeny: {host: a.test, methods: DELETE}", ACTION_DENY},
        {"allow: {host: a.test, methods: POST}\nask: {host: a.test, methods: DELETE}", ACTION_DENY},
    };
    FOR_EACH(item, cases) {
        json_auto_t *document = NULL;
        _policy_ Policy policy = {};
        assert_ok(policy_file_parse(str_from(item->policy), NULL, &document, NULL));
        assert_ok(policy_from_json(document, NULL, &policy, NULL));
        HttpHead request = {.method = STR("POST"), .target = STR("/")};
        PolicyQuery attempt = {&(Host){"a.test"}, 443, &request,
                               .body = &(Overrides){.unreadable = "of its size"}};
        assert_int_equal(policy_judge(&policy, &attempt).action, item->action);
        attempt.body = NULL;
        assert_int_equal(policy_judge(&policy, &attempt).action, ACTION_ALLOW);
        request.target = STR("/?.method=a+b");
        assert_int_equal(policy_judge(&policy, &attempt).action, item->action);
    }
}
