#include "test.h"

#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#include "base/fd.h"
#include "crypto/aead.h"
#include "protocol/cookie_jar_file.h"
#include "secret/cookie_jar.h"

#define NOW (1700000000 * SEC)
#define KEEPER "keeper"

typedef struct {
    const char *host, *target, *fields, *owner;
    uint16_t port;
    usec_t later;
    bool has_profile;
} Ask;

typedef struct {
    Host host;
    HttpHead request;
    JarRequest jar_request;
} Asked;

static void asked_free(Asked *asked) {
    http_head_free(&asked->request);
}

static void begin(Ask ask, Asked *ret) {
    _buf_ Buf text = {};
    buf_printf(&text, "GET %s HTTP/1.1\r\nHost: h\r\n%s\r\n", ask.target ?: "/", ask.fields ?: "");
    assert_ok(http_parse_request(buf_str(&text), &ret->request, NULL));
    assert_ok(host_parse(str_from(ask.host ?: "www.shop.com"), &ret->host, NULL));
    ret->jar_request =
        (JarRequest){&ret->host, ask.port ?: 443, &ret->request, "", ask.has_profile, NOW + ask.later};
    STR_COPY(ret->jar_request.owner, str_from(ask.owner ?: KEEPER));
}

/* Appends the Cookie field with which the guest would answer what it is shown. */
static void set(Jar *jar, Ask ask, const char *cookie, Buf *field) {
    _cleanup_(asked_free) Asked asked = {};
    _head_ HttpHead response = {};
    Str pair;
    begin(ask, &asked);
    http_add_field(&response, STR("Set-Cookie"), str_from(cookie));
    jar_capture_response(jar, &asked.jar_request, &response);
    str_cut(http_field(&response, STR("Set-Cookie")), ';', &pair, &(Str){});
    buf_printf(field, "Cookie: %.*s\r\n", (int)pair.len, pair.ptr);
}

static bool sends(const Jar *jar, Ask ask, const char *expected) {
    _cleanup_(asked_free) Asked asked = {};
    begin(ask, &asked);
    _head_ HttpHead sent = http_head_borrow(&asked.request);
    jar_fill_request(jar, &asked.jar_request, &sent);
    return str_equal(http_field(&sent, STR("Cookie")), str_from(expected));
}

TEST(any_date_is_read_in_each_spelling_that_servers_use) {
    static const char *const formats[] = {"%a, %d %b %Y %T GMT", "%A, %d-%b-%y %T GMT", "%a %b %e %T %Y"};
    FOR_EACH_CASE(500) {
        time_t when = (time_t)(NOW / SEC) - 30000000 + (time_t)any_below(60000000);
        char field[100] = "a=b; eXpires=";
        size_t used = strlen(field);
        assert_true(strftime(field + used, sizeof(field) - used, ANY_OF(formats), gmtime(&when)) > 0);
        assert_int_equal(set_cookie_parse(str_from(field), NOW).expires, (usec_t)when * SEC);
    }
}

TEST(an_age_outranks_a_date_and_what_is_malformed_counts_for_nothing) {
    static const struct {
        const char *field;
        usec_t expires;
    } cases[] = {
        {"a=b; Max-Age=60; Expires=Thu, 01 Jan 1970 00:00:00 GMT", NOW + 60 * SEC},
        {"a=b; Max-Age=-5", 0},
        {"a=b; Max-Age=99999999999999999999999", NOW + 400 * DAY},
        {"a=b; Expires=Fri, 31 Dec 9999 23:59:59 GMT", NOW + 400 * DAY},
        {"a=b; Max-Age=soon; Expires=tomorrow", NEVER},
    };
    FOR_EACH(each, cases)
        assert_int_equal(set_cookie_parse(str_from(each->field), NOW).expires, each->expires);
}

TEST(any_http_only_value_is_hidden_and_comes_back_for_its_placeholder) {
    static const char *const flags[] = {";HttpOnly", "; httponly", "; Path=/; HTTPONLY=no ; Secure"};
    FOR_EACH_CASE(300) {
        _jar_ Jar jar = {};
        _buf_ Buf pair = {}, cookie = {}, shown = {};
        any_text(&pair, 1, 10, "abc_-.");
        buf_append(&pair, STR("=Z"));
        any_text(&pair, 0, 60, any_below(2) ? "az09=%,/+" : "az09\"%,/+"); /* with both, it might run on */
        buf_printf(&cookie, "%s%s", buf_cstr(&pair), ANY_OF(flags));
        set(&jar, (Ask){}, buf_cstr(&cookie), &shown);
        assert_null(strchr(buf_cstr(&shown), 'Z'));
        assert_true(sends(&jar, (Ask){.fields = buf_cstr(&shown)}, buf_cstr(&pair)));
    }
}

TEST(a_placeholder_is_swapped_only_where_and_while_its_cookie_applies) {
    static const struct {
        const char *attributes;
        Ask ask;
        bool is_sent;
    } cases[] = {
        {"", {.target = "/a/b"}, true},
        {"", {.host = "api.shop.com"}, false},
        {"", {.port = 8443}, false},
        {"", {.owner = "another"}, false},
        {"Domain=.shop.com", {.host = "api.shop.com"}, true},
        {"Domain=shop.com", {.host = "evilshop.com"}, false},

        {"Path=/admin", {.target = "/admin/users?x"}, true},
        {"Path=/admin", {.target = "/administrator"}, false},
        {"Path=/admin", {.target = "/admin/%2e%2e/echo"}, false},
        {"Max-Age=60", {.later = 59 * SEC}, true},
        {"Max-Age=60", {.later = 60 * SEC}, false},
    };
    FOR_EACH(each, cases) {
        _jar_ Jar jar = {};
        _buf_ Buf cookie = {}, shown = {};
        buf_printf(&cookie, "id=SECRET; HttpOnly; %s", each->attributes);
        set(&jar, (Ask){}, buf_cstr(&cookie), &shown);
        assert_null(strstr(buf_cstr(&shown), "SECRET"));
        Ask ask = each->ask;
        ask.fields = buf_cstr(&shown);
        assert_true(sends(&jar, ask, each->is_sent ? "id=SECRET" : ""));
    }
}

TEST(a_cookie_for_someone_elses_domain_is_neither_kept_nor_shown) {
    static const char *const cookies[] = {"id=SECRET; HttpOnly; Domain=com",
                                          "id=SECRET; HttpOnly; Domain=other.com"};
    FOR_EACH(cookie, cookies) {
        _jar_ Jar jar = {};
        _buf_ Buf shown = {};
        set(&jar, (Ask){}, *cookie, &shown);
        assert_string_equal(buf_cstr(&shown), "Cookie: id=\r\n");
        assert_null(jar.slots[0]);
    }
}

TEST(a_guests_own_cookies_pass_but_not_under_a_kept_name) {
    _jar_ Jar jar = {};
    _buf_ Buf shown = {};
    set(&jar, (Ask){}, "theme=dark", &shown);
    assert_string_equal(buf_cstr(&shown), "Cookie: theme=dark\r\n");
    set(&jar, (Ask){}, "id=SECRET; HttpOnly", &shown);
    buf_append(&shown, STR("Cookie: id=mine; x=1\r\n"));
    assert_true(sends(&jar, (Ask){.fields = buf_cstr(&shown)}, "id=SECRET; theme=dark; x=1"));
}

TEST(signing_out_ends_one_browsers_session_and_not_anothers) {
    _jar_ Jar jar = {};
    _buf_ Buf first = {}, second = {}, ignored = {};
    set(&jar, (Ask){}, "id=one; HttpOnly", &first);
    set(&jar, (Ask){}, "id=two; HttpOnly", &second);
    set(&jar, (Ask){.fields = buf_cstr(&first)}, "id=; Max-Age=0", &ignored);
    assert_true(sends(&jar, (Ask){.fields = buf_cstr(&first)}, ""));
    assert_true(sends(&jar, (Ask){.fields = buf_cstr(&second)}, "id=two"));
}

TEST(a_cookie_that_is_renewed_without_end_pushes_out_no_other) {
    _jar_ Jar jar = {};
    _buf_ Buf session = {}, latest = {};
    set(&jar, (Ask){}, "id=SECRET; HttpOnly", &session);
    for (int i = 0; i < 3 * JAR_SIZE; i++) {
        _buf_ Buf cookie = {}, next = {};
        buf_printf(&cookie, "tick=%d; HttpOnly", i);
        set(&jar, (Ask){.fields = buf_cstr(&latest)}, buf_cstr(&cookie), &next);
        buf_clear(&latest);
        buf_move(&latest, &next);
    }
    assert_true(sends(&jar, (Ask){.fields = buf_cstr(&session)}, "id=SECRET"));
}

TEST(a_profiles_cookies_go_unasked_as_far_as_same_site_lets_them) {
    _jar_ Jar jar = {}, later = {};
    _buf_ Buf ignored = {};
    _strv_ Strv owners = {};
    set(&jar, (Ask){}, "lax=1; HttpOnly", &ignored);
    set(&jar, (Ask){}, "strict=2; HttpOnly; SameSite=Strict", &ignored);
    set(&jar, (Ask){}, "none=3; HttpOnly; SameSite=None", &ignored);
    set(&jar, (Ask){.owner = "revoked"}, "gone=4; HttpOnly", &ignored);
    STRV_ADD(&owners, KEEPER);
    json_auto_t *profile = jar_export(&jar, &owners, NOW);
    assert_ok(jar_import(&later, KEEPER, profile, NULL));

    static const char *const cases[][2] = {
        {"", "lax=1; strict=2; none=3"},
        {"Origin: https://api.shop.com\r\n", "lax=1; strict=2; none=3"},
        {"Sec-Fetch-Site: cross-site\r\nSec-Fetch-Dest: document\r\n", "lax=1; none=3"},
        {"Sec-Fetch-Site: cross-site\r\nSec-Fetch-Dest: image\r\n", "none=3"},
        {"Origin: https://evil.com\r\n", "none=3"},
        {"Origin: null\r\n", "none=3"},
    };
    FOR_EACH(each, cases)
        assert_true(sends(&later, (Ask){.fields = (*each)[0], .has_profile = true}, (*each)[1]));
}

TEST(the_largest_cookie_is_stored_and_opens_only_with_its_key) {
    uint8_t key[AEAD_KEY_SIZE] = {1}, other_key[AEAD_KEY_SIZE] = {2};
    _jar_ Jar jar = {}, read = {}, stolen = {}, newer = {};
    _buf_ Buf cookie = {}, shown = {};
    Error err = {};
    enter_scratch_folder();
    _close_ int file = open("cookies", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    buf_append(&cookie, STR("a="));
    any_text(&cookie, 4095, 4095, "\"\\");
    buf_append(&cookie, STR("; HttpOnly; Path=/"));
    any_text(&cookie, 1023, 1023, "\"");
    set(&jar, (Ask){}, buf_cstr(&cookie), &shown);
    set(&jar, (Ask){}, "b=next; HttpOnly", &shown);

    assert_ok(jar_file_write(file, key, &jar, NULL));
    assert_ok(jar_file_read(file, key, &read, NULL));
    for (size_t i = 0; i < 2; i++) {
        json_auto_t *before = cookie_to_json(jar.slots[i]), *after = cookie_to_json(read.slots[i]);
        assert_true(json_equal(before, after));
    }
    assert_ok(jar_file_read(file, other_key, &stolen, NULL));
    assert_null(stolen.slots[0]);
    assert_int_equal(pwrite(file, "2", 1, (off_t)strlen("airlock-cookies ")), 1);
    assert_fails(jar_file_read(file, key, &newer, &err), -EPROTO);
    assert_mentions(err, "newer Airlock");
}

TEST(two_addresses_are_never_one_site) {
    assert_false(hosts_have_same_owner(&(Host){"10.1.2.3"}, &(Host){"11.1.2.3"}));
    assert_true(hosts_have_same_owner(&(Host){"10.1.2.3"}, &(Host){"10.1.2.3"}));
}

TEST(no_quotation_opens_around_a_kept_cookie) {
    _jar_ Jar jar = {};
    _buf_ Buf fields = {};
    buf_append(&fields, STR("Cookie: lang=\"x\r\n"));
    set(&jar, (Ask){}, "search=\"open\\\"; HttpOnly", &fields);
    set(&jar, (Ask){}, "last=a\\; HttpOnly", &fields);
    set(&jar, (Ask){}, "quoted=\"a\\\"b\"; HttpOnly", &fields);
    set(&jar, (Ask){}, "sid=real; HttpOnly", &fields);
    buf_append(&fields, STR("Cookie: z=y\"\r\n"));
    assert_true(
        sends(&jar, (Ask){.fields = buf_cstr(&fields)}, "quoted=\"a\\\"b\"; sid=real; lang=\"x; z=y\""));
}
