#include "test.h"

#include "api/console/tokens.h"
#include "base/alloc.h"
#include "base/json.h"

static Origin origin_of(const char *url) {
    Origin origin;
    assert_ok(origin_parse(str_from(url), &origin, &(Error){}));
    return origin;
}

TEST(an_origin_is_written_as_a_browser_writes_it) {
    assert_string_equal(origin_of("https://Airlock.Example.com:443/").text, "https://airlock.example.com");
    assert_string_equal(origin_of("http://localhost:443").text, "http://localhost:443");
    assert_string_equal(origin_of("http://[::1]:80").text, "http://[::1]");
    const char *const malformed[] = {"", "localhost", "http://", "ftp://a", "http://a/b", "http://me@a"};
    FOR_EACH(url, malformed)
        assert_fails(origin_parse(str_from(*url), &(Origin){}, &(Error){}), -EINVAL);
}

TEST(only_an_origin_itself_counts_as_its_sender) {
    FOR_EACH_CASE(2000) {
        _buf_ Buf url = {}, sender = {};
        buf_append(&url, STR("http://a"));
        any_text(&url, 0, 12, "bcD.-");
        Origin origin = origin_of(buf_cstr(&url));
        buf_append(&sender, str_from(origin.text));
        if (any_below(4))
            mutate(&sender);

        _head_ HttpHead head = {};
        http_add_field(&head, STR("Host"), str_skip(buf_str(&url), strlen("http://")));
        http_add_field(&head, STR("Origin"), buf_str(&sender));
        assert_int_equal(origin_is_sender(&origin, &head),
                         str_equal(buf_str(&sender), str_from(origin.text)));
    }
}

TEST(a_name_that_looks_like_an_address_is_not_taken_for_one) {
    static const struct {
        const char *host;
        bool is_address;
    } cases[] = {
        {"127.0.0.1:7447", true},    {"[::1]:7447", true},        {"LOCALHOST", true},
        {"127.0.0.1.a.test", false}, {"localhost.a.test", false}, {"", false},
    };
    FOR_EACH(one, cases) {
        _head_ HttpHead head = {};
        http_add_field(&head, STR("Host"), str_from(one->host));
        assert_int_equal(host_is_address_or_localhost(&head), one->is_address);
    }
}

static json_t *issue_session(ConsoleTokens *tokens) {
    json_t *token = NULL;
    assert_ok(console_token_issue(tokens, CONSOLE_SESSION, &(Caller){.role = ROLE_ADMIN, .tenant = "acme"},
                                  &(ConsoleSession){"one", origin_of("http://localhost")}, &token,
                                  &(Error){}));
    return token;
}

static int show(ConsoleTokens *tokens, const json_t *token) {
    _free_ char *bearer = xasprintf("Bearer %s", json_text(token, "token"));
    _head_ HttpHead head = {.method = STR("GET"), .target = STR("/v1")};
    http_add_field(&head, STR("Host"), STR("localhost"));
    http_add_field(&head, STR("Authorization"), str_from(bearer));
    return console_token_check(tokens, &head, "/v1", &(Caller){}, &(ConsoleSession){}, &(Error){});
}

TEST(a_session_ends_after_twelve_hours) {
    ConsoleTokens tokens = {};
    json_auto_t *token = issue_session(&tokens);
    console_tokens_expire(&tokens, clock_wall() + 11 * HOUR);
    assert_ok(show(&tokens, token));
    console_tokens_expire(&tokens, clock_wall() + 12 * HOUR + MINUTE);
    assert_fails(show(&tokens, token), ERR_UNAUTHENTICATED);
    assert_false(console_tokens_have_session(&tokens, "one"));
}

TEST(a_holders_oldest_session_is_evicted) {
    ConsoleTokens tokens = {};
    json_auto_t *issued = json_array();
    for (size_t i = 0; i < 33; i++)
        json_array_append_new(issued, issue_session(&tokens));
    for (size_t i = 0; i < 33; i++)
        assert_int_equal(show(&tokens, json_array_get(issued, i)), i ? 0 : ERR_UNAUTHENTICATED);
    console_tokens_expire(&tokens, NEVER);
}

TEST(a_session_ends_when_its_key_expires) {
    ConsoleTokens tokens = {};
    json_auto_t *key = json_pack("{ss, ss}", "id", "one", "expires", timestamp_of(clock_wall() + HOUR).text),
                *token = NULL;
    assert_ok(console_token_issue(
        &tokens, CONSOLE_SESSION, &(Caller){.role = ROLE_ADMIN, .tenant = "acme", .key = key},
        &(ConsoleSession){"one", origin_of("http://localhost")}, &token, &(Error){}));
    assert_string_equal(json_text(token, "expires"), json_text(key, "expires"));
    json_object_set_new(key, "expires", json_string(timestamp_now().text));
    assert_fails(show(&tokens, token), ERR_UNAUTHENTICATED);
    console_tokens_expire(&tokens, NEVER);
}
