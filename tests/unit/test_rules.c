/* Mistyped rules, stored rules, public suffixes, the group `packages`, and rules that clash. */
#include "test.h"

#include "config/policy_file.h"
#include "config/yaml.h"
#include "policy/path.h"
#include "policy/public_suffix.h"
#include "policy/typo.h"
#include "policy/verdict.h"
#include "secret/secret.h"

static int convert(void *ret, YamlNode root, Error *err) {
    *(json_t **)ret = yaml_to_json(root);
    return 0;
}

static json_t *json_of(const char *yaml) {
    json_t *value = NULL;
    assert_ok(yaml_parse(str_from(yaml), convert, &value, NULL));
    return value;
}

static int load_new(const char *effective, Policy *ret, Error *err) {
    json_auto_t *value = json_of(effective);
    return policy_load_new(value, json_object_get(value, "earlier"), ret, err);
}

static void load_stored(const char *effective, Policy *ret) {
    json_auto_t *value = json_of(effective);
    assert_ok(policy_load_stored(value, ret, NULL));
}

/* `request` is "METHOD HOST[:PORT] TARGET", perhaps with a ref that it pushes. */
static Action judge(const Policy *policy, const char *request) {
    Str words[4] = {}, rest = str_from(request);
    for (size_t i = 0; i < COUNT(words); i++)
        str_next(&rest, ' ', &words[i]);
    Host host;
    HttpHead head = {.method = words[0], .target = words[2]};
    GitPush push = {.refs = {(char *[]){(char *)words[3].ptr}, 1}};
    PolicyQuery attempt = {&host, 0, &head, words[3].len ? &push : NULL};
    assert_ok(authority_parse(words[1], 443, &host, &attempt.port, NULL));
    return policy_judge(policy, &attempt).action;
}

#define assert_verdict(policy, request, action) \
    assert_string_equal(judge((policy), (request)) == (action) ? "" : (request), "")

#define PUSH "POST a.test /acme/app.git/git-receive-pack refs/heads/main"

static const struct {
    const char *rule, *cure;
    const char *meant; /* a request that its author wanted held back, if the release took the rule */
} mistyped[] = {
    {"-a.test", "space after the hyphen", "GET a.test /"},
    {"{host: '--a.test:443'}", "space after the hyphen", "GET a.test /"},
    {"a.test-", "remove it", "GET a.test /"},
    {"all", "\"*\" for every host", "GET a.test /"},
    {"packages", "group:NAME"},
    {"{host: a.test, methods: [ALL]}", "leave `methods` out", "PUT a.test /"},
    {"{host: a.test, methods: ['*']}", "method"},
    {"{host: a.test, methods: [GET, DELTE]}", "custom:NAME", "DELETE a.test /"},
    {"{host: a.test, methods: [WRITE], paths: [/a]}", "PUT", "PUT a.test /a"},
    {"{host: a.test, methods: [-DELETE]}", "space after the hyphen", "DELETE a.test /"},
    {"{host: a.test, methods: ['PUT, DELETE']}", "[GET, POST]"},
    {"{host: a.test, paths: ['/a/*, /b/*']}", "in brackets", "GET a.test /b/1"},
    {"{host: a.test, paths: ['/a,/b']}", "in brackets", "GET a.test /b"},
    {"{host: a.test, paths: ['/a /b']}", "in brackets", "GET a.test /b"},
    {"{host: a.test, paths: ['/a - /b']}", "in brackets", "GET a.test /b"},
    {"{host: a.test, paths: ['/a;/b']}", "in brackets", "GET a.test /b"},
    {"{host: a.test, paths: ['/a,']}", "%2C", "GET a.test /a"},
    {"{host: a.test, paths: ['/a\"']}", "%22", "GET a.test /a"},
    {"{host: a.test, paths: ['/a\xc2\xa0']}", "U+00A0", "GET a.test /a"},
    {"{host: a.test, paths: ['/users/{id}']}", "write *", "GET a.test /users/1"},
    {"{host: a.test, paths: ['/users/:id']}", "write *", "GET a.test /users/1"},
    {"{host: a.test, paths: ['/(a|b)']}", "write *", "GET a.test /a"},
    {"{host: a.test, paths: ['/admin/.*']}", "write *", "GET a.test /admin/a"},
    {"{host: a.test, paths: ['/admin$']}", "write *", "GET a.test /admin"},
    {"{host: a.test, git: {repos: ['acme/app, acme/lib']}}", "in brackets", PUSH},
    {"{host: a.test, git: {repos: [a.test/acme/app]}}", "write just acme/app", PUSH},
    {"{host: a.test, git: {repos: [all]}}", "\"**\" for all", PUSH},
    {"{host: a.test, git: {repos: [-acme/app]}}", "space after the hyphen", PUSH},
    {"{host: a.test, git: {push: ['main,master']}}", "in brackets", PUSH},
    {"{host: a.test, git: {push: [origin/main]}}", "like main", PUSH},
    {"{host: a.test, git: {push: ['true']}}", "\"*\" for all", PUSH},
};

TEST(a_mistyped_rule_is_refused_with_its_place_and_the_cure) {
    FOR_EACH(each, mistyped) {
        for (Action action = ACTION_ASK; action <= ACTION_DENY; action++) {
            _buf_ Buf text = {}, place = {};
            Error err;
            buf_printf(&text, "allow: ['*']\n%s:\n  - fine.test\n  - %s\n", action_names[action], each->rule);
            assert_fails(policy_file_parse(buf_str(&text), NULL, &(json_t *){NULL}, &err), -EINVAL);
            assert_mentions(err, "line 4: ");
            assert_mentions(err, each->cure);

            json_auto_t *document = json_of(buf_cstr(&text));
            buf_printf(&place, "%s rule 2: ", action_names[action]);
            assert_fails(policy_from_json(document, NULL, &(Policy){}, &err), -EINVAL);
            assert_mentions(err, buf_cstr(&place));
            assert_mentions(err, each->cure);
        }
    }
}

TEST(a_mistake_in_a_file_gets_its_own_line) {
    static const char *const files[][2] = {
        {"deny:\n  -docs.example.com\n", "line 2: "},
        {"deny:\n  - host: a.test\n    paths: /a/*, /b/*\n", "line 3: "},
        {"deny:\n  - host: a.test\n    methods:\n      - PUT\n      - DELTE\n", "line 5: "},
        {"deny: {host: a.test, methods: PUT, DELETE}", "[brackets]"},
        {"```yaml\nallow: a.test\n```\n", "remove the ``` lines"},
        {"// mine\n{\"allow\": []}", "not //"},
        {"allow:\n  - host:\xc2\xa0"
         "a.test\n    methods: GET\n",
         "no-break spaces"},
        {"deny: !a.test\n", "remove the !"},
        {"deny: [\xe2\x80\x93"
         "a.test]",
         "line 1: "},
        {"allow: '*'\n---\n---\ndeny: a.test\n", "line 4: "},
        {"allow:\n  - a.test\n  - b.test\n  - {host: a.test, methods: GET}\n  - c.test\n", "line 4: "},
    };
    FOR_EACH(file, files) {
        Error err;
        assert_fails(policy_file_parse(str_from((*file)[0]), NULL, &(json_t *){NULL}, &err), -EINVAL);
        assert_mentions(err, (*file)[1]);
    }
}

TEST(whatever_looks_mistyped_can_be_written_when_it_is_meant) {
    static const char *const meant[][2] = {
        {"{host: a.test, methods: [propfind, MKCOL]}", "PROPFIND a.test /"},
        {"{host: a.test, methods: [PURGE, QUERY]}", "QUERY a.test /"},
        {"{host: a.test, methods: [custom:reindex]}", "REINDEX a.test /"},
        {"https://-a.blog.test", "GET -a.blog.test /"},
        {"'intranet:*'", "GET intranet /"},
        {"{host: a.test, paths: ['/My Files/**']}", "GET a.test /My%20Files/a"},
        {"{host: a.test, paths: ['/at/1,2/$batch']}", "GET a.test /at/1,2/$batch"},
        {"{host: a.test, paths: ['/**/.*']}", "GET a.test /a/.env"},
        {"{host: a.test, paths: ['/%3Aw:/%7Ba%7D']}", "GET a.test /:w:/%7Ba%7D"},
        {"{host: a.test, git: {repos: [all.git], push: [refs/heads/origin/main]}}",
         "POST a.test /all/git-receive-pack refs/heads/origin/main"},
        {"{host: a.test, git: {repos: [app], push: [main]}}",
         "POST a.test /app/.git/git-receive-pack refs/heads/main"},
    };
    FOR_EACH(each, meant) {
        _buf_ Buf effective = {};
        _policy_ Policy policy = {}, stored = {};
        buf_printf(&effective, "policy: {allow: ['*'], deny: [%s]}", (*each)[0]);
        assert_ok(load_new(buf_cstr(&effective), &policy, NULL));
        load_stored(buf_cstr(&effective), &stored);
        assert_verdict(&stored, (*each)[1], ACTION_DENY);
        assert_verdict(&stored, "GET a.test /other", ACTION_ALLOW);
    }
}

TEST(the_glob_for_any_path_is_not_taken_for_a_mistake) {
    FOR_EACH_CASE(3000) {
        _buf_ Buf path = {}, glob = {};
        buf_append(&path, STR("/"));
        any_text(&path, 0, 6, "a//..,;:+*$|{'\" ");
        path_to_glob(&glob, buf_str(&path));
        assert_ok(typo_check_item("paths", buf_str(&glob), NULL));
        assert_true(path_matches_glob(buf_str(&glob), buf_str(&path), false));
    }
}

TEST(a_stored_rule_that_is_mistyped_loads_and_denies_what_it_may_have_meant) {
    static const char *const shapes[] = {"policy: {allow: ['*'], deny: [", "policy: {allow: ['*'], ask: [",
                                         "policy: {allow: ['*']}\nceiling: {allow: ['*'], deny: ["};
    FOR_EACH(each, mistyped) {
        for (size_t i = 0; i < COUNT(shapes) && each->meant; i++) {
            _buf_ Buf effective = {};
            _policy_ Policy policy = {};
            buf_printf(&effective, "%s%s]}", shapes[i], each->rule);
            load_stored(buf_cstr(&effective), &policy);
            assert_verdict(&policy, each->meant, ACTION_DENY);
            assert_verdict(&policy, "GET other.test /",
                           streq(each->rule, "all") ? ACTION_DENY : ACTION_ALLOW);
        }
    }
    _policy_ Policy allowing = {};
    load_stored("policy: {allow: [-a.test, {host: b.test, methods: [ALL]}]}", &allowing);
    assert_verdict(&allowing, "GET a.test /", ACTION_DENY);
    assert_verdict(&allowing, "GET b.test /", ACTION_DENY);
}

TEST(a_new_policy_may_take_over_stored_rules_but_add_no_mistake) {
    _policy_ Policy from_key = {}, extended = {};
    assert_ok(load_new("policy: &p {allow: ['*'], deny: [-a.test]}\nceiling: *p", &from_key, NULL));
    assert_verdict(&from_key, "GET a.test /", ACTION_DENY);
    assert_ok(load_new("policy: {allow: ['*', b.test], deny: [-a.test]}\nearlier: {deny: [-a.test]}",
                       &extended, NULL));
    assert_verdict(&extended, "GET a.test /", ACTION_DENY);
    assert_fails(
        load_new("policy: {deny: [-a.test, -b.test]}\nearlier: {deny: [-a.test]}", &(Policy){}, NULL),
        -EINVAL);
}

static void give_list(Buf *out) {
    buf_append(out, STR("// ===BEGIN PRIVATE DOMAINS===\n// see www.own.test\ntest\ntunnels.test\n"
                        "s3.west.cloud.test\r\n*.compute.cloud.test\n// ===END PRIVATE DOMAINS===\n"));
}

static void give_half_a_list(Buf *out) {
    buf_append(out, STR("// ===BEGIN PRIVATE DOMAINS===\ntest\n"));
}

static bool is_sent(const char *to, const char *name) {
    Destination destination;
    Host host;
    assert_ok(destination_parse(str_from(to), &destination, NULL));
    assert_ok(host_parse(str_from(name), &host, NULL));
    return destination_covers_host(&destination, &host, 443);
}

TEST(a_wildcard_over_a_public_suffix_opens_nothing) {
    _policy_ Policy denying = {}, bare = {}, narrowed = {};
    Error err;
    suffixes_use(give_list, true);
    assert_fails(load_new("policy: {allow: ['*.tunnels.test']}", &(Policy){}, &err), -EINVAL);
    assert_mentions(err, "anyone can get a name under tunnels.test");
    assert_fails(load_new("policy: {ask: ['*.a.compute.cloud.test']}", &(Policy){}, NULL), -EINVAL);
    assert_ok(load_new("policy: {allow: ['*'], deny: ['*.tunnels.test']}", &denying, NULL));
    assert_verdict(&denying, "GET a.tunnels.test /", ACTION_DENY);

    load_stored("policy: {allow: ['*.tunnels.test', '*.own.test']}", &bare);
    assert_verdict(&bare, "GET a.tunnels.test /", ACTION_DENY);
    assert_verdict(&bare, "GET a.own.test /", ACTION_ALLOW);
    load_stored("policy: {allow: ['*', {host: '*.tunnels.test', methods: [GET]}]}", &narrowed);
    assert_verdict(&narrowed, "PUT a.tunnels.test /", ACTION_DENY);
    assert_fails(load_new("policy: {allow: [a.tunnels.test]}\nceiling: {allow: ['*.tunnels.test']}",
                          &(Policy){}, NULL),
                 -EACCES);
    suffixes_use(NULL, false);
}

TEST(a_wildcard_sends_no_secret_where_a_stranger_can_have_a_name) {
    suffixes_use(give_list, true);
    assert_true(is_sent("*.own.test", "a.b.c.own.test"));
    assert_true(is_sent("*.mine.tunnels.test", "a.b.mine.tunnels.test"));
    assert_true(is_sent("*.cloud.test", "sts.cloud.test"));
    assert_true(is_sent("*.west.cloud.test", "sts.west.cloud.test"));
    assert_false(is_sent("*.tunnels.test", "stranger.tunnels.test"));
    assert_false(is_sent("*.cloud.test", "stranger.s3.west.cloud.test"));
    assert_false(is_sent("*.cloud.test", "stranger.s3.unlisted.cloud.test"));
    assert_false(is_sent("*.cloud.test", "stranger.s3-accelerate.cloud.test"));
    assert_false(is_sent("*.west.cloud.test", "s3.west.cloud.test"));
    suffixes_use(NULL, false);
}

TEST(without_a_list_no_wildcard_is_added_or_gets_a_secret) {
    _policy_ Policy stored = {}, plain = {};
    Error err;
    suffixes_use(give_half_a_list, true);
    assert_fails(load_new("policy: {allow: ['*.own.test']}", &(Policy){}, &err), -EINVAL);
    assert_mentions(err, "sudo airlock setup");
    assert_ok(load_new("policy: {allow: ['*', a.test], deny: ['*.own.test']}", &plain, NULL));
    load_stored("policy: {allow: ['*.own.test']}", &stored);
    assert_verdict(&stored, "GET a.own.test /", ACTION_ALLOW);
    assert_false(is_sent("*.own.test", "a.own.test"));
    assert_true(is_sent("a.own.test", "a.own.test"));
    suffixes_use(NULL, false);
}

#define GROUPS "groups: {packages: [a.test, 'b.test:8443'], other: [a.test]}\n"

TEST(the_group_of_packages_allows_only_downloads_and_audits) {
    static const char *const allowed[] = {"GET a.test /@scope%2fname", "HEAD b.test:8443 /a.deb",
                                          "POST a.test /-/npm/v1/security/advisories/bulk",
                                          "POST b.test:8443 /repository/npm/-/npm/v1/security/audits/quick"};
    static const char *const denied[] = {
        "PUT a.test /stolen",
        "PUT b.test:8443 /stolen",
        "POST a.test /legacy/",
        "DELETE a.test /a/-rev/1",
        "GET a.test /stolen?_method=PUT",
        "PUT a.test /-/npm/v1/security/advisories/bulk",
        "POST a.test /legacy/;/-/npm/v1/security/advisories/bulk/..",
        "POST a.test /legacy/%3F/-/npm/v1/security/advisories/bulk",
    };
    static const char *const stored[] = {
        GROUPS "policy: {allow: ['group:packages']}",
        GROUPS "policy: {allow: ['*:*', 'group:packages']}",
        GROUPS "policy: {allow: [{host: 'group:packages', inspect: false}]}",
        GROUPS "policy: {allow: [a.test, 'b.test:8443']}\nceiling: {allow: ['group:packages']}",
    };
    FOR_EACH(effective, stored) {
        _policy_ Policy policy = {};
        load_stored(*effective, &policy);
        FOR_EACH(request, allowed)
            assert_verdict(&policy, *request, ACTION_ALLOW);
        FOR_EACH(request, denied)
            assert_verdict(&policy, *request, ACTION_DENY);
        assert_int_equal(policy_judge_connection(&policy, &(Host){"b.test"}, 8443).inspection, INSPECT_YES);
    }
    assert_fails(load_new(stored[2], &(Policy){}, NULL), -EINVAL);
}

TEST(publishing_takes_a_rule_that_says_so) {
    static const char *const publishing[] = {
        GROUPS "policy: {allow: ['group:packages', a.test]}",
        GROUPS "policy: {allow: ['group:packages', {host: a.test, methods: [PUT]}]}",
        GROUPS "policy: {allow: [{host: 'group:packages', methods: [GET, PUT]}]}",
        GROUPS "policy: {allow: ['group:other']}",
    };
    FOR_EACH(effective, publishing) {
        _policy_ Policy policy = {};
        assert_ok(load_new(*effective, &policy, NULL));
        assert_verdict(&policy, "PUT a.test /mine", ACTION_ALLOW);
    }
    _policy_ Policy by_path = {};
    assert_ok(load_new(GROUPS "policy: {allow: [{host: 'group:packages', paths: [/a]}]}", &by_path, NULL));
    assert_verdict(&by_path, "GET a.test /a", ACTION_ALLOW);
    assert_verdict(&by_path, "PUT a.test /a", ACTION_DENY);
}

/* The definition, pair by pair. */
static bool clash(const Rule *a, const Rule *b) {
    static const uint16_t ports[] = {22, 80, 443, 9999};
    bool shares_port = false, covers = pattern_covers(&a->pattern, &b->pattern),
         is_covered = pattern_covers(&b->pattern, &a->pattern);
    FOR_EACH(port, ports)
        shares_port |= rule_has_port(a, *port) && rule_has_port(b, *port);
    bool blinds = a->inspection == INSPECT_NO && (rule_has_conditions(b) || b->inspection == INSPECT_YES) &&
                  (b->action == ACTION_ALLOW ? covers && is_covered : covers || is_covered);
    bool undoes = a->action == ACTION_ALLOW && b->action == ACTION_ALLOW && covers && is_covered &&
                  !rule_has_conditions(a) && rule_has_conditions(b);
    return shares_port && (blinds || undoes);
}

TEST(the_sorted_pass_finds_a_clash_just_when_some_pair_has_one) {
    static const char *const hosts[] = {"*",          "*.a.test",    "*.b.a.test",  "a.test",    "b.a.test",
                                        "c.b.a.test", "b-a.test",    "ba.test",     "*.ba.test", "x-b.a.test",
                                        "10.0.0.0/8", "10.0.0.0/16", "10.1.0.0/16", "10.1.0.1",  "11.0.0.1"};
    static const char *const ports[] = {"", ":80", ":443", ":22", ":*"};
    size_t n_clashing = 0;
    FOR_EACH_CASE(2000) {
        _policy_ Policy policy = {};
        for (size_t count = any_below(10); count > 0; count--) {
            Action action = any_below(ACTION_COUNT);
            json_auto_t *item = json_pack("{ss+}", "host", ANY_OF(hosts), ANY_OF(ports));
            size_t kind = any_below(action == ACTION_DENY ? 2 : 4);
            if (kind > 0)
                json_object_update_new(item, kind == 1 ? json_pack("{s[s]}", "methods", "GET")
                                                       : json_pack("{sb}", "inspect", kind == 2));
            assert_ok(policy_add_rule(&policy, action, item, NULL, NULL));
        }
        size_t position = SIZE_MAX;
        int r = policy_check_conflicts(&policy, &position, NULL);
        bool has_clash = false, is_named = false;
        FOR_EACH_OF(a, policy.rules, policy.n_rules) {
            FOR_EACH_OF(b, policy.rules, policy.n_rules) {
                has_clash |= clash(*a, *b);
                is_named |= clash(*a, *b) && position == MAX((*a)->position, (*b)->position);
            }
        }
        assert_int_equal(r, has_clash ? -EINVAL : 0);
        assert_int_equal(is_named, has_clash);
        n_clashing += has_clash;
    }
    assert_in_range(n_clashing, 200, 1800);
}

TEST(a_key_s_rights_are_checked_before_its_rules_are_compared) {
    assert_fails(
        load_new("policy: {allow: [a.test, {host: a.test, methods: [GET]}]}\nceiling: {}", &(Policy){}, NULL),
        -EACCES);
}

TEST(a_group_cannot_multiply_a_rule_without_limit) {
    json_auto_t *members = json_array(), *paths = json_array();
    for (int i = 0; i < 1000; i++) {
        json_array_append_new(members, json_sprintf("h%d.test", i));
        json_array_append_new(paths, json_sprintf("/%0200d", i));
    }
    json_auto_t *effective = json_pack("{s{s[{ss, sO}]}, s{sO}}", "policy", "allow", "host", "group:many",
                                       "paths", paths, "groups", "many", members);
    Error err;
    assert_fails(policy_load_new(effective, NULL, &(Policy){}, &err), -EINVAL);
    assert_mentions(err, "8 MiB");
}
