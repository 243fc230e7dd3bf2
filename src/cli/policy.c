/* `airlock policy ...`. `policy check` runs locally; the others call the server. */
#include <unistd.h>

#include "base/alloc.h"
#include "base/home.h"
#include "base/log.h"
#include "cli/audit.h"
#include "cli/commands.h"
#include "cli/common/print.h"
#include "config/host_groups.h"
#include "config/policy_file.h"
#include "policy/suggest.h"
#include "policy/verdict.h"

enum {
    EXIT_BAD_FILE = 2
};

/* As comments, so that the output can still be given to `policy set`. */
static void add_standing_answers(Buf *out, const json_t *answers) {
    if (json_array_size(answers) > 0)
        buf_append(
            out,
            STR("# Answered for the rest of the task, with any body; `airlock policy withdraw` ends one:\n"));
    for (size_t i = 0; i < json_array_size(answers); i++) {
        const json_t *answer = json_array_get(answers, i);
        _free_ char *line =
            xasprintf("#   %s %s %s", json_text(answer, "id"),
                      json_flag(answer, "approved") ? "approved" : "refused", json_text(answer, "request"));
        text_sanitize(line);
        buf_printf(out, "%s%s%s\n", line, *json_text(answer, "by") ? ", by " : "", json_text(answer, "by"));
    }
}

static int withdraw(const Args *args, Error *err) {
    _free_ char *path =
        api_path("/v1/sandboxes/{}/policy/approvals/{}", args->operands.items[0], args->operands.items[1]);
    return api_call("DELETE", path, NULL, NULL, err);
}

static int get(const Args *args, Error *err) {
    _free_ char *path = api_path("/v1/sandboxes/{}", args->operands.items[0]);
    json_auto_t *sandbox = NULL;
    _buf_ Buf text = {};
    TRY(api_call("GET", path, NULL, &sandbox, err));
    json_t *policy = json_object_get(sandbox, "policy");
    policy_file_write(&text, policy);
    add_standing_answers(&text, json_object_get(sandbox, "standing_answers"));
    if (args_get(args, "json"))
        print_json(policy);
    else
        print_lines(buf_str(&text));
    return 0;
}

/* Consumes `body`. */
static int change(const Args *args, const char *method, const char *pattern, json_t *body, Error *err) {
    _free_ char *path = api_path(pattern, args->operands.items[0]);
    json_auto_t *answer = NULL;
    TRY(api_call(method, path, body, &answer, err));
    print_warnings(answer);
    return 0;
}

static int set(const Args *args, Error *err) {
    json_t *policy;
    TRY(policy_file_read(args->operands.items[1], NULL, &policy, err));
    return change(args, "PUT", "/v1/sandboxes/{}/policy", policy, err);
}

static int allow(const Args *args, Error *err) {
    json_t *rule;
    TRY(policy_file_parse_rule(args->operands.items[1], &rule, err));
    return change(args, "POST", "/v1/sandboxes/{}/policy/allow", json_pack("{so}", "rule", rule), err);
}

/* Reads the file before changing into the home, as its path may be relative. The home, if this host has one,
 * defines the groups. */
static int load(const char *file, Policy *ret, Error *err) {
    json_auto_t *document = NULL;
    _buf_ Buf text = {};
    _config_ Config config = {};
    TRY(policy_file_read(file, NULL, &document, err));
    bool has_home = chdir(home_path()) == 0;
    if (has_home && config_read(&text, NULL) == 0)
        TRY(config_parse(buf_str(&text), &config, err));
    json_auto_t *groups = has_home ? groups_load(&config) : json_object();
    int r = policy_from_json(document, groups, ret, err);
    return r < 0 ? fail_context(err, r, "%s", file) : 0;
}

static int report(const Args *args, const Verdict *verdict, const PolicyQuery *attempt, bool is_inspected) {
    Error why = {};
    if (verdict->action == ACTION_DENY)
        verdict_explain(verdict, attempt, NULL, &why);
    json_auto_t *result = json_pack("{ss, ss?, ss*, sb}", "verdict", action_names[verdict->action], "rule",
                                    verdict->rule ? verdict->rule->text : NULL, "reason",
                                    why.message[0] ? why.message : NULL, "inspected", is_inspected);
    _free_ char *rule = display_text(json_object_get(result, "rule"));
    if (args_get(args, "json"))
        print_json(result);
    else if (verdict->action == ACTION_DENY)
        printf("deny: %s\n", why.message);
    else
        printf("%s: by the rule %s%s\n", action_names[verdict->action], rule,
               verdict->action == ACTION_ASK       ? ", so it waits for approval"
               : is_inspected                      ? ""
               : verdict->inspection == INSPECT_NO ? ", relayed unread"
               : verdict->condition                ? ", but only if it is a web server"
                                                   : ", relayed unread unless it is a web server");
    return verdict->action != ACTION_ALLOW;
}

static int judge(const Args *args, Error *err) {
    _policy_ Policy policy = {};
    TRY(load(args->operands.items[0], &policy, err));

    WebUrl url;
    Str method = str_from(args->operands.items[1]), place = str_from(args->operands.items[2]);
    bool is_tcp = str_equal_nocase(method, STR("TCP"));
    if (!http_is_token(method))
        return fail(err, -EINVAL,
                    "\"%.*s\" is not a method; give one like GET, or TCP for a plain connection",
                    STR_ARG(method));
    if (is_tcp && !str_has(place, '/'))
        TRY(authority_parse(place, 443, &url.host, &url.port, err));
    else
        TRY(url_parse_web(place, &url, err));

    _buf_ Buf target = {}, upper = {};
    if (!is_tcp)
        buf_printf(&target, "%s%.*s", url.rest.len && url.rest.ptr[0] == '/' ? "" : "/", (int)url.rest.len,
                   url.rest.ptr);
    buf_append_upper(&upper, method);
    HttpHead request = {.method = buf_str(&upper), .target = buf_str(&target)};
    _strv_ Strv branches = args_all(args, "push"), refs = {};
    for (size_t i = 0; i < branches.count; i++)
        strv_addf(&refs, "%s%s", strncmp(branches.items[i], "refs/", 5) == 0 ? "" : "refs/heads/",
                  branches.items[i]);

    Verdict of_connection = policy_judge_connection(&policy, &url.host, url.port);
    bool is_inspected =
        of_connection.inspection == INSPECT_YES || (of_connection.inspection == INSPECT_UNSAID && !is_tcp);
    const PolicyQuery attempt = {&url.host, url.port, is_inspected && !is_tcp ? &request : NULL,
                                 refs.count ? &(GitPush){refs} : NULL};
    Verdict verdict = policy_judge(&policy, &attempt);
    return report(args, &verdict, &attempt, is_inspected);
}

static int check(const Args *args, Error *err) {
    int status = judge(args, err);
    if (status < 0)
        log_line("%s", err->message);
    return status < 0 ? EXIT_BAD_FILE : status;
}

static void add_record(void *suggestion, json_t *record) {
    suggestion_add(suggestion, record);
}

static int suggest(const Args *args, Error *err) {
    _cleanup_(suggestion_free) Suggestion suggestion = {};
    _buf_ Buf text = {};
    TRY(audit_each(args->operands.items[0], "kind=connection&kind=request", add_record, &suggestion, err));
    suggestion_write(&suggestion, &text);
    print_lines(buf_str(&text));
    return 0;
}

static const Option check_options[] = {
    {"push", 0, "BRANCH", "the branch being pushed, for a POST to git-receive-pack; repeatable"}, {}};

const CliCommand policy_commands[] = {
    {"policy get",
     "ID",
     "Print a sandbox's policy, and the answers that stand for the rest of its task",
     "airlock policy get work > policy.yaml",
     {json_options},
     get},
    {"policy set",
     "ID FILE",
     "Replace a running sandbox's policy, and close connections that it forbids",
     "airlock policy set work policy.yaml",
     {},
     set},
    {"policy allow",
     "ID RULE",
     "Add one rule to a running sandbox's policy",
     "airlock policy allow work docs.example.com",
     {},
     allow},
    {"policy withdraw",
     "ID REQUEST",
     "End an answer that was given for the rest of a task",
     "airlock policy withdraw work 3f9c2a81b07d",
     {},
     withdraw},
    {"policy check",
     "FILE METHOD URL",
     "Test a request against a policy file; exit with 0 if allowed, 1 if not, 2 on error",
     "airlock policy check policy.yaml GET https://api.github.com/repos/acme/app",
     {check_options, json_options},
     check},
    {"policy suggest",
     "ID",
     "Suggest a policy from a sandbox's audit log, marking what was refused",
     "airlock policy suggest work > policy.yaml",
     {},
     suggest},
    {},
};
