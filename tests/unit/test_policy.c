#include "test.h"

#include "policy/policy.h"

static Host host_of(const char *text) {
    Host host;
    assert_ok(host_parse(str_from(text), &host, NULL));
    return host;
}

static int parse_rules(const char *rules, Policy *policy, Error *err) {
    json_auto_t *document = json_pack("{so}", "allow", json_loads(rules, 0, NULL));
    return policy_from_json(document, policy, err);
}

TEST(what_is_not_a_host_name_is_refused) {
    static const Str bad[] = {
        STR(""),          STR("."),           STR("a..b"), STR(".a"),         STR("a.."),    STR("a b"),
        STR("a\0.test"),  STR("caf\xc3\xa9"), STR("a/b"),  STR("2130706433"), STR("0x7f.1"), STR("127.1"),
        STR("010.0.0.1"), STR("a.0x7f"),      STR("::1"),  STR("*.a"),
    };
    FOR_EACH(text, bad)
        assert_fails(host_parse(*text, &(Host){}, NULL), EINVAL);
}

TEST(every_spelling_of_a_host_has_one_form) {
    FOR_EACH_CASE(3000) {
        _buf_ Buf text = {}, shouted = {};
        any_text(&text, 1, any_below(4) ? 12 : 300, any_below(2) ? "ab1.-_" : "abcdefghijklmnopqrstuvwxyz.");
        for (size_t i = 0; i < buf_len(&text); i++) {
            char c = buf_str(&text).ptr[i];
            buf_put_uint(&shouted, (uint64_t)(c >= 'a' && c <= 'z' && any_below(2) ? c - 32 : c), 1);
        }
        Host plain, other;
        int r = host_parse(buf_str(&text), &plain, NULL);
        assert_int_equal(host_parse(buf_str(&shouted), &other, NULL), r);
        if (r < 0)
            continue;
        assert_string_equal(plain.name, other.name);
        buf_clear(&text);
        buf_printf(&text, "%s.", plain.name);
        other = host_of(buf_cstr(&text));
        assert_string_equal(other.name, plain.name);
    }
}

TEST(a_wildcard_matches_on_label_boundaries_only) {
    HostPattern pattern;
    assert_ok(pattern_parse(STR("*.b.ab"), &pattern, NULL));
    FOR_EACH_CASE(2000) {
        _buf_ Buf text = {};
        Host host;
        any_text(&text, 0, 4, "ab.");
        bool is_subdomain = buf_len(&text) > 0 && buf_str(&text).ptr[buf_len(&text) - 1] == '.';
        buf_append(&text, STR("b.ab"));
        if (host_parse(buf_str(&text), &host, NULL) == 0)
            assert_int_equal(pattern_matches(&pattern, &host), is_subdomain);
    }
}

TEST(the_most_specific_rule_decides_and_nothing_else_is_allowed) {
    static const struct {
        const char *host;
        uint16_t port;
        bool inspect;
        const char *rule;
    } cases[] = {
        {"a.example.com", 443, true, "A.example.com."},
        {"b.example.com", 80, true, "*.example.com"},
        {"x.b.example.com", 443, true, "*.b.example.com"},
        {"example.com", 443, true, "*"},
        {"db.test", 5432, false, "db.test:5432"},
        {"any.test", 1, false, "any.test:*"},
        {"203.0.113.9", 22, false, "203.0.113.0/24:22"},
        {"203.0.114.9", 22, false, NULL},
        {"a.example.com", 22, false, NULL},
        {"db.test", 5433, false, NULL},
    };
    _policy_ Policy policy = {}, empty = {};
    assert_ok(
        parse_rules("[\"*\", \"*.example.com\", \"A.example.com.\", \"*.b.example.com\", \"db.test:5432\","
                    "\"any.test:*\", \"203.0.113.0/24:22\"]",
                    &policy, NULL));
    assert_ok(policy_from_json(NULL, &empty, NULL));
    FOR_EACH(item, cases) {
        Host host = host_of(item->host);
        Verdict verdict = policy_judge(&policy, &host, item->port);
        assert_string_equal(verdict.rule ? verdict.rule->text : "none", item->rule ?: "none");
        assert_int_equal(verdict.inspect, item->inspect);
        assert_null(policy_judge(&empty, &host, item->port).rule);
    }
}

TEST(a_malformed_rule_is_named) {
    static const char *const rules[] = {
        "",         "a:",        "a:0",         "a:1:2",         "*.com",       "*.github.io", "a*.test",
        "*.*.test", "*.1.2.3.4", "10.0.0.0/33", "http://a.test", "a.test/path", "[::1]:80"};
    FOR_EACH(rule, rules) {
        _buf_ Buf list = {};
        Error err;
        buf_printf(&list, "[\"fine.test\", \"%s\"]", *rule);
        assert_fails(parse_rules(buf_cstr(&list), &(Policy){}, &err), EINVAL);
        assert_mentions(err, *rule);
    }
}

static void any_policy(size_t count, Policy *ret) {
    static const char *const hosts[] = {"*",          "*.a.test", "*.b.a.test", "a.test",      "b.a.test",
                                        "c.b.a.test", "ba.test",  "10.0.0.0/8", "10.1.0.0/16", "10.1.0.1"};
    static const char *const ports[] = {"", ":80", ":443", ":22", ":*"};
    json_auto_t *document = json_pack("{s[]}", "allow");
    for (; count > 0; count--)
        json_array_append_new(json_object_get(document, "allow"),
                              json_sprintf("%s%s", ANY_OF(hosts), ANY_OF(ports)));
    assert_ok(policy_from_json(document, ret, NULL));
}

TEST(a_policy_is_within_its_ceiling_just_when_it_allows_nothing_more) {
    static const Host hosts[] = {{"other.test"}, {"a.test"},  {"x.a.test"}, {"b.a.test"}, {"x.b.a.test"},
                                 {"c.b.a.test"}, {"ba.test"}, {"10.2.0.1"}, {"10.1.0.2"}, {"10.1.0.1"}};
    static const uint16_t ports[] = {22, 80, 443, 9999};
    FOR_EACH_CASE(3000) {
        _policy_ Policy asked = {}, ceiling = {};
        any_policy(any_below(3), &asked);
        any_policy(any_below(5), &ceiling);
        bool exceeds = false;
        FOR_EACH(host, hosts)
            FOR_EACH(port, ports)
                exceeds |=
                    policy_judge(&asked, host, *port).rule && !policy_judge(&ceiling, host, *port).rule;
        assert_int_equal(policy_check_within(&asked, &ceiling, NULL), exceeds ? -EACCES : 0);
    }
}
