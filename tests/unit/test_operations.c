/* Rules for SSH and for databases, and git's rules for LFS and deletions on both transports. */
#include "test.h"

#include "config/policy_file.h"
#include "config/yaml.h"
#include "policy/suggest.h"
#include "policy/verdict.h"

#define ZERO "0000000000000000000000000000000000000000"
#define SOME "1111111111111111111111111111111111111111"

static const Host host = {"a.test"};

static int convert(void *ret, YamlNode root, Error *err) {
    *(json_t **)ret = yaml_to_json(root);
    return 0;
}

static int load(const char *yaml, Policy *ret, Error *err) {
    json_auto_t *document = NULL;
    TRY(policy_file_parse(str_from(yaml), NULL, &document, err));
    return policy_from_json(document, NULL, ret, err);
}

/* `ref` may be NULL, and begins with ":" for a deletion. */
static void parse_push(const char *ref, GitPush *push) {
    _buf_ Buf body = {};
    if (!ref)
        return;
    bool deletes = *ref == ':';
    buf_printf(&body, "%04zx" SOME " %s %s0000", 4 + 82 + strlen(ref + deletes), deletes ? ZERO : SOME,
               ref + deletes);
    assert_true(git_parse_push(buf_str(&body), true, push));
    assert_null(push->unreadable);
}

static Verdict judge(const char *yaml, OperationKind kind, const char *text, const char *ref) {
    _policy_ Policy policy = {};
    _cleanup_(git_push_free) GitPush push = {};
    assert_ok(load(yaml, &policy, NULL));
    parse_push(ref, &push);
    return policy_judge(&policy, &(PolicyQuery){&host, 22, .push = ref ? &push : NULL,
                                                .operation = &(Operation){kind, text}});
}

static Action judge_request(const char *yaml, const char *method, const char *target, const char *ref,
                            bool only_downloads) {
    _policy_ Policy policy = {};
    _cleanup_(git_push_free) GitPush push = {};
    assert_ok(load(yaml, &policy, NULL));
    parse_push(ref, &push);
    HttpHead head = {.method = str_from(method), .target = str_from(target)};
    return policy_judge(&policy, &(PolicyQuery){&host, 22, &head, ref ? &push : NULL,
                                                .only_downloads = only_downloads})
        .action;
}

#define GIT(more) "{host: 'a.test:22', git: {repos: [acme/app]" more "}}"
#define COMMANDS "allow: [{host: 'a.test:22', commands: ['ls *', 'a | b']}]"
#define DATABASES "allow: [{host: 'a.test:22', databases: [app, 'test_*']}]"
#define DENIED_DATABASE "{allow: ['a.test:22'], deny: [{host: a.test, databases: [Pay]}]}"

static const struct {
    const char *policy, *text;
    OperationKind kind;
    Action action;
} cases[] = {
    {"allow: ['a.test:22']", "", OPERATION_COMMAND, ACTION_ALLOW},
    {"allow: ['a.test:22']", "agent", OPERATION_FORWARD, ACTION_DENY},
    {"ask: ['a.test:22']", "b.test:80", OPERATION_FORWARD, ACTION_DENY},
    {"allow: [{host: 'a.test:22', forward: [local]}]", "b.test:80", OPERATION_FORWARD, ACTION_ALLOW},
    {"allow: [{host: 'a.test:22', forward: [local]}]", "remote", OPERATION_FORWARD, ACTION_DENY},
    {"allow: [{host: 'a.test:22', forward: [local]}]", "ls", OPERATION_COMMAND, ACTION_ALLOW},
    {"allow: [{host: 'a.test:22', forward: ['B.test:80']}]", "b.test:80", OPERATION_FORWARD, ACTION_ALLOW},
    {"allow: [{host: 'a.test:22', forward: ['b.test:80']}]", "b.test:81", OPERATION_FORWARD, ACTION_DENY},
    {"allow: [{host: 'a.test:22', methods: [GET]}]", "git-upload-pack a", OPERATION_COMMAND, ACTION_DENY},
    {"{allow: ['a.test:22'], deny: [{host: a.test, methods: [DELETE]}]}", "ls", OPERATION_COMMAND,
     ACTION_ALLOW},
    {COMMANDS, "ls -l /tmp", OPERATION_COMMAND, ACTION_ALLOW},
    {COMMANDS, "a | b", OPERATION_COMMAND, ACTION_ALLOW},
    {COMMANDS, "ls a; id", OPERATION_COMMAND, ACTION_DENY},
    {COMMANDS, "ls a\nid", OPERATION_COMMAND, ACTION_DENY},
    {COMMANDS, "ls `id`", OPERATION_COMMAND, ACTION_DENY},
    {COMMANDS, "", OPERATION_COMMAND, ACTION_DENY},
    {"{allow: ['a.test:22'], ask: [{host: a.test, commands: ['rm *']}]}", "env rm a", OPERATION_COMMAND,
     ACTION_DENY},
    {"{allow: ['a.test:22'], ask: [{host: a.test, commands: ['rm *']}]}", "rm 'a'", OPERATION_COMMAND,
     ACTION_ASK},
    {"allow: [" GIT("") "]", "git upload-pack '~/acme/app.git/'", OPERATION_COMMAND, ACTION_ALLOW},
    {"allow: [" GIT("") "]", "git-upload-pack 'acme/app' x", OPERATION_COMMAND, ACTION_DENY},
    {"allow: [" GIT("") "]", "git-upload-pack '~root/acme/app'", OPERATION_COMMAND, ACTION_DENY},
    {"allow: [" GIT("") ", {host: 'a.test:22', commands: ['git*']}]", "git-upload-pack b", OPERATION_COMMAND,
     ACTION_DENY},
    {"{allow: ['a.test:22'], deny: [" GIT("") "]}", "git-upload-pack /srv/ACME/app/.git", OPERATION_COMMAND,
     ACTION_DENY},
    {"{allow: ['a.test:22'], deny: [" GIT("") "]}", "git-upload-pack /srv/acme/b", OPERATION_COMMAND,
     ACTION_ALLOW},
    {"{allow: ['a.test:22'], deny: [" GIT("") "]}", "sh", OPERATION_COMMAND, ACTION_DENY},
    {DATABASES, "test_1", OPERATION_DATABASE, ACTION_ALLOW},
    {DATABASES, "App", OPERATION_DATABASE, ACTION_DENY},
    {DATABASES, "", OPERATION_DATABASE, ACTION_DENY},
    {DATABASES, NULL, OPERATION_DATABASE, ACTION_DENY},
    {DATABASES, "app", OPERATION_COMMAND, ACTION_DENY},
    {DENIED_DATABASE, "app", OPERATION_DATABASE, ACTION_ALLOW},
    {DENIED_DATABASE, "pay", OPERATION_DATABASE, ACTION_DENY},
    {DENIED_DATABASE, NULL, OPERATION_DATABASE, ACTION_DENY},
    {"allow: [{host: 'a.test:22', log: statements}]", NULL, OPERATION_DATABASE, ACTION_ALLOW},
};

TEST(operations_get_their_verdicts) {
    FOR_EACH(each, cases) {
        Action action = judge(each->policy, each->kind, each->text, NULL).action;
        assert_string_equal(action == each->action ? "" : each->policy, "");
    }
    assert_int_equal(judge_request(COMMANDS, "GET", "/", NULL, false), ACTION_DENY);
    assert_int_equal(judge_request(DATABASES, "GET", "/", NULL, false), ACTION_DENY);
}

TEST(a_keys_policy_narrows_operations_and_can_ask_for_the_log) {
    json_auto_t *effective = NULL;
    _policy_ Policy policy = {};
    assert_ok(yaml_parse(STR("{policy: {allow: [{host: 'a.test:22', forward: [agent]}]},"
                             " ceiling: {allow: [{host: 'a.test:22', databases: [app], log: statements}]}}"),
                         convert, &effective, NULL));
    assert_ok(policy_load_stored(effective, &policy, NULL));
    Verdict verdict = policy_judge(
        &policy, &(PolicyQuery){&host, 22, .operation = &(Operation){OPERATION_DATABASE, "app"}});
    assert_true(verdict.action == ACTION_ALLOW && verdict.logs_statements);
    FOR_EACH(operation, ((Operation[]){{OPERATION_DATABASE, "other"}, {OPERATION_FORWARD, "agent"}}))
        assert_int_equal(policy_judge(&policy, &(PolicyQuery){&host, 22, .operation = operation}).action,
                         ACTION_DENY);
}

static const struct {
    const char *policy;
    Action fetch, push, deletion, upload;
} git_cases[] = {
    {"allow: [" GIT("") "]", ACTION_ALLOW, ACTION_DENY, ACTION_DENY, ACTION_DENY},
    {"allow: [" GIT(", push: main") "]", ACTION_ALLOW, ACTION_ALLOW, ACTION_ALLOW, ACTION_ALLOW},
    {"allow: [" GIT(", push: main, delete: false") "]", ACTION_ALLOW, ACTION_ALLOW, ACTION_DENY,
     ACTION_ALLOW},
    {"{allow: [" GIT("") "], ask: [" GIT(", push: main") "]}", ACTION_ALLOW, ACTION_ASK, ACTION_ASK,
     ACTION_ASK},
    {"{allow: [" GIT(", push: x") "], ask: [" GIT(", push: main") "]}", ACTION_ALLOW, ACTION_ASK, ACTION_ASK,
     ACTION_ALLOW},
    {"{allow: ['a.test:22'], ask: [" GIT(", delete: true") "]}", ACTION_ALLOW, ACTION_ALLOW, ACTION_ASK,
     ACTION_ALLOW},
    {"{allow: ['a.test:22'], deny: [" GIT(", push: main") "]}", ACTION_ALLOW, ACTION_DENY, ACTION_DENY,
     ACTION_ALLOW},
    {"{allow: ['a.test:22'], deny: [" GIT(", push: '*'") "]}", ACTION_ALLOW, ACTION_DENY, ACTION_DENY,
     ACTION_DENY},
    {"{allow: ['a.test:22'], deny: [" GIT("") "]}", ACTION_DENY, ACTION_DENY, ACTION_DENY, ACTION_DENY},
};

TEST(git_rules_decide_alike_over_http_and_ssh) {
    FOR_EACH(each, git_cases) {
        const char *policy = each->policy, *batch = "/acme/app.git/info/lfs/objects/batch";
        const char *object = "/acme/app.git/gitlab-lfs/objects/ab/1", *receive = "/acme/app/git-receive-pack";
        assert_int_equal(judge(policy, OPERATION_COMMAND, "git-upload-pack 'acme/app'", NULL).action,
                         each->fetch);
        assert_int_equal(judge(policy, OPERATION_COMMAND, "git-lfs-transfer acme/app download", NULL).action,
                         each->fetch);
        assert_int_equal(judge_request(policy, "POST", "/acme/app.git/git-upload-pack", NULL, false),
                         each->fetch);
        assert_int_equal(judge_request(policy, "POST", batch, NULL, true), each->fetch);
        assert_int_equal(judge_request(policy, "GET", object, NULL, false), each->fetch);

        assert_int_equal(
            judge(policy, OPERATION_COMMAND, "git-receive-pack '/acme/app'", "refs/heads/main").action,
            each->push);
        assert_int_equal(judge_request(policy, "POST", receive, "refs/heads/main", false), each->push);
        assert_int_equal(
            judge(policy, OPERATION_COMMAND, "git-receive-pack acme/app", ":refs/heads/main").action,
            each->deletion);
        assert_int_equal(judge_request(policy, "POST", receive, ":refs/heads/main", false), each->deletion);

        assert_int_equal(
            judge(policy, OPERATION_COMMAND, "git-lfs-authenticate acme/app.git upload", NULL).action,
            each->upload);
        assert_int_equal(judge_request(policy, "POST", batch, NULL, false), each->upload);
        assert_int_equal(judge_request(policy, "PUT", object, NULL, false), each->upload);
    }
}

TEST(a_denied_branch_cannot_be_pushed_through_the_repositorys_git_folder) {
    assert_int_equal(judge_request("{allow: ['a.test:22'], deny: [" GIT(", push: main") "]}", "POST",
                                   "/acme/app/.git/git-receive-pack", "refs/heads/main", false),
                     ACTION_DENY);
}

TEST(an_lfs_batch_is_a_download_only_if_no_server_could_disagree) {
    static const struct {
        const char *type, *body;
        bool only_downloads;
    } batches[] = {
        {"application/vnd.git-lfs+json; charset=utf-8", "{\"operation\": \"download\", \"hash_algo\": \"x\"}",
         true},
        {"application/vnd.git-lfs+json", "{\"operation\": \"upload\"}"},
        {"application/vnd.git-lfs+json", "{\"operation\": \"download\", \"Operation\": \"upload\"}"},
        {"application/vnd.git-lfs+json", "{\"operation\": \"upload\", \"operation\": \"download\"}"},
        {"application/x-www-form-urlencoded", "{\"operation\": \"download\", \"a\": \"&operation=upload&\"}"},
    };
    FOR_EACH(batch, batches) {
        _head_ HttpHead head = {};
        http_add_field(&head, STR("Content-Type"), str_from(batch->type));
        assert_int_equal(git_batch_only_downloads(&head, str_from(batch->body)), batch->only_downloads);
    }
}

TEST(whatever_is_taken_for_a_git_command_means_nothing_else_to_a_shell) {
    size_t taken = 0;
    FOR_EACH_CASE(20000) {
        _buf_ Buf text = {};
        buf_append(&text,
                   any_below(2) ? STR("git-upload-pack 'acme/app.git'") : STR("git-lfs-transfer a/b upload"));
        for (size_t count = any_below(4); count > 0; count--)
            mutate(&text);
        GitCommand command = git_parse_command(buf_str(&text));
        if (command.service == GIT_NONE)
            continue;
        taken++;
        size_t quotes = 0;
        for (const char *c = buf_cstr(&text); *c; c++)
            quotes += *c == '\'';
        assert_true(quotes == 0 || quotes == 2);
        assert_false(str_has_control(buf_str(&text)) || strpbrk(buf_cstr(&text), ";&|$`\"\\<>(){}*?[!#"));
        assert_false(strstr(buf_cstr(&text), "/../") || command.repository.ptr[0] == '-');
    }
    assert_in_range(taken, 5000, 20000);
}

TEST(rules_for_operations_are_checked_and_written_back) {
    static const char *const refused[][2] = {
        {"deny: [{host: a.test, commands: [rm]}]", "list those that are allowed"},
        {"ask: [{host: 'a.test:22', forward: [agent]}]", "belongs in an allow rule"},
        {"allow: [{host: 'a.test:22', forward: [ports]}]", "local, remote, agent, x11"},
        {"allow: [{host: a.test, commands: [ls]}]", "HOST:PORT"},
        {"allow: [{host: 'a.test:22', commands: [ls], git: {repos: a}}]", "a rule of its own"},
        {"allow: [{host: 'a.test:22', log: all}]", "log: statements"},
        {"allow: [{host: 'a.test:22', databases: []}]", "is empty"},
        {"allow: [{host: 'a.test:22', databases: [a], inspect: false}]", "cannot be enforced"},
        {"deny: [{host: a.test, databases: 'a, b'}]", "several items"},
        {"deny: [{host: a.test, git: {delete: false}}]", "delete: true"},
        {"allow: ['a.test:22', {host: 'a.test:22', commands: [ls]}]", "undoes"},
    };
    FOR_EACH(each, refused) {
        _policy_ Policy policy = {};
        Error err;
        assert_fails(load((*each)[0], &policy, &err), -EINVAL);
        assert_mentions(err, (*each)[1]);
    }
    FOR_EACH(text, ((const char *[]){
                       "{host: \"a.test:22\", git: {repos: [a], push: [b], delete: false}, forward: [agent]}",
                       "{host: \"a.test:22\", commands: [\"ls *\"]}",
                       "{host: \"a.test:22\", databases: [a], log: statements}"})) {
        _policy_ Policy policy = {};
        _buf_ Buf yaml = {};
        buf_printf(&yaml, "allow: [%s]", *text);
        assert_ok(load(buf_cstr(&yaml), &policy, NULL));
        assert_string_equal(policy.rules[0]->text, *text);
    }
}

TEST(a_suggested_policy_allows_the_operations_that_were_logged) {
    _cleanup_(suggestion_free) Suggestion suggestion = {};
    _buf_ Buf yaml = {};
    static const char *const logged[][2] = {
        {"forward", "b.test:80"}, {"command", "ls -l"}, {"database", "app"}};
    FOR_EACH(each, logged) {
        json_auto_t *record = json_pack("{ss, ss, si, ss}", "kind", "request", "host", host.name, "port", 22,
                                        (*each)[0], (*each)[1]);
        suggestion_add(&suggestion, record);
    }
    suggestion_write(&suggestion, &yaml);
    assert_int_equal(judge(buf_cstr(&yaml), OPERATION_FORWARD, "b.test:80", NULL).action, ACTION_ALLOW);
    assert_int_equal(judge(buf_cstr(&yaml), OPERATION_COMMAND, "ls -l", NULL).action, ACTION_ALLOW);
    assert_int_equal(judge(buf_cstr(&yaml), OPERATION_DATABASE, "app", NULL).action, ACTION_ALLOW);
    assert_int_equal(judge(buf_cstr(&yaml), OPERATION_COMMAND, "id", NULL).action, ACTION_DENY);
}

TEST(a_repository_that_a_server_might_trim_is_not_taken_for_another) {
    const char *policy = "{allow: [{host: 'a.test:22', git: {repos: ['acme/*']}}], deny: [" GIT("") "]}";
    FOR_EACH(command, ((const char *[]){"git-upload-pack 'acme/app '", "git-upload-pack 'acme/app\xc2\xa0'",
                                        "git-upload-pack 'acme/\xe3\x80\x80"
                                        "app'"}))
        assert_int_equal(judge(policy, OPERATION_COMMAND, *command, NULL).action, ACTION_DENY);
    assert_int_equal(judge(policy, OPERATION_COMMAND, "git-upload-pack 'acme/my app'", NULL).action,
                     ACTION_ALLOW);
}

TEST(a_push_whose_refs_cannot_all_be_shown_is_not_put_to_an_approver) {
    _policy_ Policy policy = {};
    _cleanup_(git_push_free) GitPush push = {};
    assert_ok(load("ask: [" GIT(", push: [release]") "]", &policy, NULL));
    parse_push("refs/heads/release", &push);
    const PolicyQuery query = {&host, 22, .push = &push,
                               .operation = &(Operation){OPERATION_COMMAND, "git-receive-pack acme/app"}};
    assert_int_equal(policy_judge(&policy, &query).action, ACTION_ASK);
    push.unreadable = "a ref is malformed";
    assert_int_equal(policy_judge(&policy, &query).action, ACTION_DENY);
}
