#include "test.h"

#include "config/policy_file.h"
#include "policy/suggest.h"
#include "policy/verdict.h"

static Host host_of(const char *text) {
    Host host;
    assert_ok(host_parse(str_from(text), &host, NULL));
    return host;
}

static int parse_rules(const char *rules, Policy *policy, Error *err) {
    json_auto_t *document = json_pack("{so}", "allow", json_loads(rules, 0, NULL));
    return policy_from_json(document, NULL, policy, err);
}

TEST(what_is_not_a_host_name_is_refused) {
    static const Str bad[] = {
        STR(""),          STR("."),           STR("a..b"), STR(".a"),         STR("a.."),    STR("a b"),
        STR("a\0.test"),  STR("caf\xc3\xa9"), STR("a/b"),  STR("2130706433"), STR("0x7f.1"), STR("127.1"),
        STR("010.0.0.1"), STR("a.0x7f"),      STR("::1"),  STR("*.a"),
    };
    FOR_EACH(text, bad)
        assert_fails(host_parse(*text, &(Host){}, NULL), -EINVAL);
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
        {"a.example.com", 443, true, "a.example.com"},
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
    assert_ok(policy_from_json(NULL, NULL, &empty, NULL));
    FOR_EACH(item, cases) {
        Host host = host_of(item->host);
        Verdict verdict = policy_judge_connection(&policy, &host, item->port);
        assert_string_equal(verdict.rule ? verdict.rule->text : "none", item->rule ?: "none");
        assert_int_equal(verdict.inspection == INSPECT_YES, item->inspect);
        assert_null(policy_judge_connection(&empty, &host, item->port).rule);
    }
}

TEST(a_malformed_rule_is_named) {
    static const char *const rules[] = {
        "",         "a:",        "a:0",         "a:1:2",        "*.com",       "*.github.io", "a*.test",
        "*.*.test", "*.1.2.3.4", "10.0.0.0/33", "ssh://a.test", "a.test/path", "[::1]:80"};
    FOR_EACH(rule, rules) {
        _buf_ Buf list = {};
        Error err;
        buf_printf(&list, "[\"fine.test\", \"%s\"]", *rule);
        assert_fails(parse_rules(buf_cstr(&list), &(Policy){}, &err), -EINVAL);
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
    assert_ok(policy_from_json(document, NULL, ret, NULL));
}

TEST(a_policy_is_within_its_keys_policy_just_when_it_allows_nothing_more) {
    static const Host hosts[] = {{"other.test"}, {"a.test"},  {"x.a.test"}, {"b.a.test"}, {"x.b.a.test"},
                                 {"c.b.a.test"}, {"ba.test"}, {"10.2.0.1"}, {"10.1.0.2"}, {"10.1.0.1"}};
    static const uint16_t ports[] = {22, 80, 443, 9999};
    FOR_EACH_CASE(3000) {
        _policy_ Policy asked = {}, key_policy = {};
        any_policy(any_below(3), &asked);
        any_policy(any_below(5), &key_policy);
        bool exceeds = false;
        FOR_EACH(host, hosts)
            FOR_EACH(port, ports)
                exceeds |= policy_judge_connection(&asked, host, *port).rule &&
                           !policy_judge_connection(&key_policy, host, *port).rule;
        assert_int_equal(policy_check_within(&asked, &key_policy, NULL), exceeds ? -EACCES : 0);
    }
}

static void load(const char *yaml, Policy *ret) {
    json_auto_t *document = NULL;
    Error err;
    assert_ok(policy_file_parse(str_from(yaml), NULL, &document, &err));
    assert_ok(policy_from_json(document, NULL, ret, &err));
}

/* `request` is "METHOD HOST:PORT TARGET", perhaps with a ref that it pushes, or just "HOST:PORT". */
static Action judge(const Policy *policy, const char *request, Buf *cure) {
    Str words[4] = {}, rest = str_from(request);
    size_t count = 0;
    while (str_next(&rest, ' ', &words[count]))
        count++;
    Host host;
    HttpHead head = {.method = words[0], .target = words[2]};
    GitPush push = {.refs = {(char *[]){(char *)words[3].ptr}, 1}};
    PolicyQuery attempt = {&host, 0, count > 1 ? &head : NULL, count > 3 ? &push : NULL};
    assert_ok(authority_parse(words[count > 1], 443, &host, &attempt.port, NULL));
    Verdict verdict = policy_judge(policy, &attempt);
    if (verdict.action == ACTION_DENY)
        verdict_explain(&verdict, &attempt, cure, &(Error){});
    return verdict.action;
}

TEST(deny_beats_ask_beats_the_most_specific_allow) {
    static const struct {
        const char *request;
        Action action;
    } cases[] = {
        {"GET any.test /", ACTION_ALLOW},
        {"DELETE any.test /", ACTION_ASK},
        {"delete any.test /", ACTION_ASK},
        {"POST any.test /?_method=DELETE", ACTION_ASK},
        {"DELETE any.test /Admin/", ACTION_DENY},
        {"GET any.test /a/..;/admin", ACTION_DENY},
        {"any.test:5432", ACTION_ALLOW},
        {"bad.test:5432", ACTION_DENY},
        {"GET api.test /v1/a", ACTION_ALLOW},
        {"get api.test /v1/a", ACTION_DENY},
        {"GET api.test /V1/a", ACTION_DENY},
        {"GET api.test /v2", ACTION_DENY},
        {"GET api.test /p/a%2Fb/x", ACTION_ALLOW},
        {"api.test:22", ACTION_DENY},
        {"GET db.test /", ACTION_ALLOW},
        {"GET git.test /acme/app.git/info/refs?service=git-upload-pack", ACTION_ALLOW},
        {"GET git.test /acme/app/info/refs?service=git-upload-pack&service=x", ACTION_DENY},
        {"GET git.test /acme/apple/info/refs?service=git-upload-pack", ACTION_DENY},
        {"POST git.test /acme/app/git-receive-pack refs/heads/agent/a/b", ACTION_ALLOW},
        {"POST git.test /acme/app/git-receive-pack refs/heads/agents", ACTION_DENY},
        {"POST git.test /acme/app.git/git-receive-pack refs/heads/main", ACTION_ASK},
    };
    _policy_ Policy policy = {};
    load("allow: ['*:*', 'db.test:5432', {host: api.test, methods: GET, paths: [/v1/**, /p/a%2Fb/*]},\n"
         "        {host: git.test, git: {repos: acme/app, push: agent/*}}]\n"
         "ask: [{host: '*', methods: DELETE}, {host: git.test, git: {push: main}}]\n"
         "deny: [bad.test, {host: any.test, paths: /admin/**}]",
         &policy);
    FOR_EACH(item, cases)
        assert_string_equal(judge(&policy, item->request, NULL) == item->action ? "" : item->request, "");
    assert_int_equal(policy_judge_connection(&policy, &(Host){"any.test"}, 5432).inspection, INSPECT_UNSAID);
}

TEST(a_denied_range_binds_an_address_in_any_form) {
    static const char *const denied[] = {"203.0.113.9", "::ffff:203.0.113.9", "64:ff9b::203.0.113.9",
                                         "2001:db8::1"};
    _policy_ Policy policy = {};
    Address address;
    load("deny: ['203.0.113.77/24', '2001:db8::/32', '198.51.100.0/24:22']", &policy);
    FOR_EACH(text, denied) {
        assert_ok(address_parse(str_from(*text), &address));
        assert_fails(policy_check_address(&policy, &(Host){"a.test"}, &address, 8443, NULL), -EACCES);
    }
    assert_ok(address_parse(STR("198.51.100.1"), &address));
    assert_ok(policy_check_address(&policy, &(Host){"a.test"}, &address, 443, NULL));
}

TEST(the_rule_that_a_refusal_offers_allows_that_request_and_reads_back_unchanged) {
    FOR_EACH_CASE(2000) {
        _buf_ Buf request = {}, cure = {}, yaml = {};
        _policy_ Policy narrow = {}, cured = {};
        load("allow: {host: a.test, paths: /only}", &narrow);
        buf_append(&request, STR("PUT a.test /x"));
        any_text(&request, 0, 12, "ab/*'\"%41 {}$,:");
        for (char *c = request.data + strlen("PUT a.test "); c < request.data + request.end; c++)
            *c = (char)(*c == ' ' ? '_' : *c);
        assert_int_equal(judge(&narrow, buf_cstr(&request), &cure), ACTION_DENY);
        assert_false(str_has(buf_str(&cure), '\''));

        buf_printf(&yaml, "allow: [%s]", buf_cstr(&cure));
        load(buf_cstr(&yaml), &cured);
        assert_string_equal(cured.rules[0]->text, buf_cstr(&cure));
        assert_int_equal(judge(&cured, "PUT a.test /xzzz", NULL), ACTION_DENY);
        if (!strchr(buf_cstr(&request), '%'))
            assert_int_equal(judge(&cured, buf_cstr(&request), NULL), ACTION_ALLOW);
    }
}

TEST(a_suggestion_allows_all_that_was_tried) {
    FOR_EACH_CASE(200) {
        _cleanup_(suggestion_free) Suggestion suggestion = {};
        _strv_ Strv tried = {};
        _buf_ Buf yaml = {};
        _policy_ Policy policy = {};
        for (size_t count = any_below(60); count > 0; count--) {
            _buf_ Buf path = {};
            const char *method = any_below(2) ? "GET" : "PUT";
            buf_append(&path, STR("/"));
            any_text(&path, 0, 7, "ab/*");
            json_auto_t *record = json_pack("{ss, ss, si, ss, ss}", "kind", "request", "host", "a.test",
                                            "port", 443, "method", method, "path", buf_cstr(&path));
            suggestion_add(&suggestion, record);
            strv_addf(&tried, "%s a.test %s", method, buf_cstr(&path));
        }
        suggestion_write(&suggestion, &yaml);
        load(buf_cstr(&yaml), &policy);
        for (size_t i = 0; i < tried.count; i++)
            assert_int_equal(judge(&policy, tried.items[i], NULL), ACTION_ALLOW);
        assert_int_equal(judge(&policy, "POST a.test /", NULL), ACTION_DENY);
    }
}
