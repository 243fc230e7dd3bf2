#include "test.h"

#include "crypto/primitives.h"
#include "service/oversight/id_token.h"
#include "service/oversight/otlp.h"
#include "service/oversight/webhook_message.h"
#include "service/source_limit.h"

TEST(any_cursor_survives_being_written_and_any_text_is_one_or_is_refused) {
    FOR_EACH_CASE(2000) {
        const FeedCursor cursor = {any_below(SIZE_MAX / 4), any_below(1000)};
        FeedCursor parsed;
        _buf_ Buf text = {};
        buf_append(&text, str_from(feed_cursor_format(cursor).text));
        assert_ok(feed_cursor_parse(buf_str(&text), &parsed, NULL));
        assert_memory_equal(&parsed, &cursor, sizeof(cursor));
        mutate(&text);
        if (feed_cursor_parse(buf_str(&text), &parsed, NULL) == 0)
            assert_true(str_is_word(buf_str(&text), "-"));
    }
}

TEST(a_traceparent_is_continued_only_if_it_is_well_formed) {
#define TRACE "0123456789abcdef0123456789abcdef"
    TraceContext context = trace_context_parse(STR("00-" TRACE "-00000000000000a1-00"));
    assert_string_equal(context.trace, TRACE);
    assert_string_equal(context.parent, "00000000000000a1");
    assert_false(context.is_sampled);
    assert_true(trace_context_parse(STR("01-" TRACE "-00000000000000a1-03-more")).parent[0]);

    FOR_EACH(header, ((const char *[]){"", "ff-" TRACE "-00000000000000a1-01",
                                       "00-" TRACE "-0000000000000000-01", "00-" TRACE "-00000000000000A1-01",
                                       "00-" TRACE "-00000000000000a1-01-more"})) {
        context = trace_context_parse(str_from(*header));
        assert_true(context.is_sampled && !context.parent[0] && !streq(context.trace, TRACE));
    }
    FOR_EACH_CASE(2000) {
        _buf_ Buf text = {};
        buf_append(&text, STR("00-" TRACE "-00000000000000a1-01"));
        mutate(&text);
        context = trace_context_parse(buf_str(&text));
        assert_int_equal(strspn(context.trace, "0123456789abcdef"), 32);
        assert_int_equal(strspn(context.parent, "0123456789abcdef") % 16, 0);
    }
}

TEST(base64url_has_no_padding_and_gives_back_any_bytes) {
    FOR_EACH_CASE(1000) {
        _buf_ Buf bytes = {}, text = {}, back = {};
        any_text(&bytes, 1, 40, NULL);
        base64url_encode(&text, buf_str(&bytes));
        assert_true(str_is_word(buf_str(&text), "-_"));
        assert_ok(base64url_decode(&back, buf_str(&text)));
        assert_true(str_equal(buf_str(&back), buf_str(&bytes)));
    }
}

TEST(a_timestamp_parses_back_to_its_millisecond) {
    FOR_EACH_CASE(1000) {
        usec_t time = any_below(4000000000) * SEC + any_below(1000) * MSEC;
        assert_int_equal(timestamp_parse(timestamp_of(time).text), time);
    }
    assert_int_equal(timestamp_parse("1970-01-02T03"), DAY + 3 * HOUR);
    assert_int_equal(timestamp_parse("soon"), 0);
}

static int read_token(const char *changes, json_t **ret, Error *err) {
    json_auto_t *claims = json_pack("{ss, ss, si, ss, ss}", "iss", "https://id.test", "aud", "us", "exp",
                                    1000, "nonce", "n", "sub", "7"),
                *more = NULL;
    _buf_ Buf text = {}, token = {};
    assert_ok(json_parse_object(str_from(changes), &more, NULL));
    json_object_update(claims, more);
    json_append(&text, claims);
    buf_append(&token, STR("e30."));
    base64url_encode(&token, buf_str(&text));
    buf_append(&token, STR(".c2ln"));
    return id_token_read(buf_str(&token), "https://id.test", "us", "n", 900 * SEC, ret, err);
}

TEST(an_id_token_must_be_for_this_client_and_this_sign_in) {
    static const struct {
        const char *changes, *problem;
    } cases[] = {
        {"{\"iss\": \"https://id.test.evil\"}", "another issuer"},
        {"{\"aud\": \"them\"}", "another client"},
        {"{\"aud\": [\"us\", \"them\"]}", "another client"},
        {"{\"azp\": \"them\"}", "another client"},
        {"{\"exp\": 700}", "expired"},
        {"{\"exp\": null}", "expired"},
        {"{\"nonce\": \"m\"}", "another sign-in"},
        {"{\"sub\": \"\"}", "names nobody"},
    };
    Error err;
    json_auto_t *claims = NULL, *unverified = NULL;
    FOR_EACH(each, cases) {
        assert_fails(read_token(each->changes, &claims, &err), ERR_UNAUTHENTICATED);
        assert_mentions(err, each->problem);
    }
    assert_ok(
        read_token("{\"aud\": [\"them\", \"us\"], \"azp\": \"us\", \"email\": \"a@b.test\"}", &claims, NULL));
    assert_string_equal(claims_person(claims), "a@b.test");
    assert_ok(read_token("{\"email\": \"boss@b.test\", \"email_verified\": false}", &unverified, NULL));
    assert_string_equal(claims_person(unverified), "7");
}

TEST(nothing_of_a_guests_is_markup_or_an_address_in_a_readable_message) {
    FOR_EACH_CASE(2000) {
        _buf_ Buf path = {};
        any_text(&path, 1, 400, any_below(2) ? NULL : "ab.:/@<>|`*&[]\n#");
        json_t *text = json_lossy(buf_str(&path));
        json_auto_t *record = json_pack("{ss, ss, ss, ss, sO, so}", "sandbox", "s", "kind", "request",
                                        "verdict", "deny", "host", "a.test", "path", text, "reason", text),
                    *message = webhook_message(record, NULL), *readable = webhook_message_for_slack(message);
        const char *shown = json_text(readable, "text");
        size_t quotes = 0;
        assert_null(strpbrk(shown, "<>|*&\n#"));
        for (const char *at = shown; *at; at++) {
            quotes += *at == '`';
            assert_true(!strchr(".:@", *at) || at[1] == ']' ||
                        (*at == ':' && at[1] == ' ' && quotes % 2 == 0));
        }
        assert_true(quotes == 6 || quotes == 4);
    }
}

TEST(sso_and_otlp_settings_name_what_is_wrong) {
    static const struct {
        const char *text, *problem;
    } cases[] = {
        {"sso: {issuer: 'http://id.test', client_id: a, groups: {g: {tenant: t, role: admin}}}", "no TLS"},
        {"sso: {issuer: 'https://id.test', client_id: a}", "incomplete"},
        {"sso: {issuer: 'https://id.test', client_id: a, groups: {g: {tenant: t, role: operator}}}",
         "that role"},
        {"sso: {issuer: 'https://id.test', client_id: a, groups: {g: {tenant: '@all', role: admin}}}",
         "tenant"},
        {"otlp: {endpoint: 'collector:4318'}", "URL"},
        {"otlp: {endpoint: 'https://c.test', headers: {'a b': c}}", "header"},
        {"url: https://a.test/airlock", "path"},
    };
    FOR_EACH(each, cases) {
        Error err;
        assert_fails(config_parse(str_from(each->text), &(Config){}, &err), -EINVAL);
        assert_mentions(err, each->problem);
    }
}

TEST(one_source_cannot_use_up_the_limit_of_another) {
    SourceLimits limits = {};
    const RateLimit rate = {HOUR, 2};
    Address first, neighbour, other;
    assert_int_equal(address_parse(STR("2001:db8::1"), &first), 0);
    assert_int_equal(address_parse(STR("2001:db8::2"), &neighbour), 0);
    assert_int_equal(address_parse(STR("2001:db8:1::1"), &other), 0);
    for (int i = 0; i < 10; i++)
        source_limit_try(&limits, rate, &first);
    assert_false(source_limit_try(&limits, rate, &neighbour));
    assert_true(source_limit_try(&limits, rate, &other));
}
