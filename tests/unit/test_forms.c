#include "test.h"

#include "base/json.h"
#include "http/form_field.h"
#include "http/url.h"

#define PAIRS "application/x-www-form-urlencoded"
#define PARTS "multipart/form-data; boundary=B"
#define PART(name, value) "--B\r\nContent-Disposition: form-data; name=\"" name "\"\r\n\r\n" value "\r\n"
#define AWKWARD "ab &=+%\"\\;{}"

static bool fill(const char *type, Str body, const char *field, Str value, Buf *out) {
    _head_ HttpHead request = {};
    http_add_field(&request, STR("Content-Type"), str_from(type));
    bool is_set = form_set(&request, body, str_from(field), value, out);
    assert_int_equal(request.length, buf_len(out));
    assert_null(memmem(http_field(&request, STR("Content-Type")).ptr,
                       is_set ? http_field(&request, STR("Content-Type")).len : 0, "charset", 7));
    return is_set;
}

TEST(any_form_keeps_its_other_fields) {
    FOR_EACH_CASE(300) {
        _buf_ Buf user = {}, password = {}, body = {}, expected = {}, out = {};
        any_text(&user, 0, 20, NULL);
        any_text(&password, 1, 20, AWKWARD);
        buf_append(&body, STR("user="));
        url_encode(&body, buf_str(&user));
        buf_printf(&expected, "%s&pass=", buf_cstr(&body));
        url_encode(&expected, buf_str(&password));
        buf_append(&body, STR("&p%61ss=typed"));
        assert_true(fill(PAIRS "; charset=utf-7", buf_str(&body), "pass", buf_str(&password), &out));
        assert_string_equal(buf_cstr(&out), buf_cstr(&expected));
    }
}

TEST(any_json_keeps_its_other_members_and_cannot_be_read_as_a_form) {
    FOR_EACH_CASE(300) {
        _buf_ Buf note = {}, password = {}, body = {}, out = {};
        any_text(&note, 0, 20, AWKWARD);
        any_text(&password, 1, 20, AWKWARD);
        json_auto_t *got = NULL,
                    *sent = json_pack("{ss, s{ss}}", "note", buf_cstr(&note), "user", "pass", "");
        json_append(&body, sent);
        assert_true(fill("application/vnd.api+json", buf_str(&body), "user.pass", buf_str(&password), &out));
        assert_null(strpbrk(buf_cstr(&out), "&="));
        assert_ok(json_parse_object(buf_str(&out), &got, NULL));
        json_object_set_new(json_object_get(sent, "user"), "pass", json_string(buf_cstr(&password)));
        assert_true(json_equal(got, sent));
    }
}

TEST(a_body_that_lacks_the_field_or_is_unusual_gets_no_password) {
    static const char *const cases[][2] = {
        {PAIRS, "comment=pass&passage=1&x=a;pass=b"},
        {"text/plain", "pass=typed"},
        {"application/json", "{\"comment\": \"pass\"}"},
        {"application/json", "[{\"pass\": 1}]"},
        {"application/json", "{\"pass\": 1} {}"},
        {PARTS, PART("comment", "name=\"pass\"") "--B--\r\n"},
        {PARTS, PART("pass\"; filename=\"public.txt", "typed") "--B--\r\n"},
        {PARTS, PART("pass", "never closed")},
    };
    FOR_EACH(each, cases) {
        _buf_ Buf out = {};
        assert_false(fill((*each)[0], str_from((*each)[1]), "pass", STR("SECRET"), &out));
    }
}

TEST(however_a_multipart_form_is_damaged_the_password_is_only_in_its_own_part) {
    static const char own[] = "name=\"pass\"\r\n\r\n";
    unsigned filled = 0;
    FOR_EACH_CASE(2000) {
        _buf_ Buf body = {}, out = {};
        buf_append(&body, STR(PART("user", "ann") PART("pass", "typed") PART("note", "hello") "--B--\r\n"));
        mutate(&body);
        if (!fill(PARTS, buf_str(&body), "pass", STR("SECRET"), &out))
            continue;
        const char *at = memmem(buf_str(&out).ptr, buf_len(&out), "SECRET\r\n--", 10);
        assert_non_null(at);
        assert_memory_equal(at - strlen(own), own, strlen(own));
        filled++;
    }
    assert_true(filled > 0);
}

TEST(a_multipart_form_cannot_also_be_pairs_with_the_password_in_another_field) {
    _buf_ Buf out = {};
    assert_false(fill(PARTS, STR(PART("note", "&user=") PART("pass", "typed") "--B--\r\n"), "pass",
                      STR("SECRET"), &out));
    assert_true(fill(PARTS, STR(PART("pass", "typed") PART("note", "&user=") "--B--\r\n"), "pass",
                     STR("SECRET"), &out));
}
