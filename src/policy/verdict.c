/* A verdict takes three steps.
 *
 * 1. The candidate rules for the host and port are looked up in the policy's index, from the most specific
 *    pattern to the least. So the cost does not grow with rules for other hosts.
 * 2. The connection is judged by those rules, as if their conditions were met in its favour.
 * 3. A request is judged once for each way in which a server might interpret it: each method that an
 *    override names, each interpretation of its path, and each ref that it pushes. The strictest result
 *    wins. A git command over SSH is judged as the request that does the same over HTTP, so the two
 *    transports cannot differ. Any other operation has only one interpretation.
 *
 * If there is a key's policy, the same is done for that, and again the stricter verdict wins. */
#include "policy/verdict.h"

#include "base/alloc.h"
#include "http/method_override.h"
#include "http/url.h"
#include "policy/path.h"

/* The rules that apply to one host and port. */
typedef struct {
    const Rule **rules;
    size_t count;
    bool has_paths, has_git, has_commands;
    bool is_open;        /* some rule allows or asks */
    bool allows_settled; /* less specific allow rules no longer count */
} Candidates;

static void candidates_free(Candidates *candidates) {
    free(candidates->rules);
}

/* An allow rule with conditions also stops wider rules from opening the host's other ports. A deny or ask
 * rule with no port applies to every open port. */
static void gather(Candidates *candidates, const Policy *policy, const HostPattern *pattern, uint16_t port) {
    bool settles = false;
    for (const Rule *rule = policy_find(policy, pattern); rule; rule = rule->next) {
        bool allows = rule->action == ACTION_ALLOW, has_port = rule_has_port(rule, port);
        if (allows && candidates->allows_settled)
            continue;
        settles |= allows && (has_port || rule_has_conditions(rule));
        candidates->is_open |= has_port && rule->action != ACTION_DENY;
        if (!has_port && (allows || rule->ports != PORTS_WEB))
            continue;
        *APPEND(candidates->rules, candidates->count) = rule;
        candidates->has_paths |= rule->paths.count > 0;
        candidates->has_git |= rule->repositories.count > 0;
        candidates->has_commands |= rule->commands.count > 0;
    }
    candidates->allows_settled |= settles;
}

/* From the most specific pattern to the least. */
static void gather_all(Candidates *candidates, const Policy *policy, const Host *host, uint16_t port) {
    Address address;
    if (host_is_address(host, &address)) {
        for (int length = 32; length >= 0; length--)
            if (policy->range_lengths >> length & 1)
                gather(candidates, policy,
                       &(HostPattern){PATTERN_RANGE, .range = range_around(&address, 96 + (unsigned)length)},
                       port);
    } else {
        gather(candidates, policy, &(HostPattern){PATTERN_NAME, *host}, port);
        for (const char *dot = host->name; (dot = strchr(dot + 1, '.'));) {
            HostPattern above = {PATTERN_SUBDOMAINS};
            STR_COPY(above.host.name, str_from(dot + 1));
            gather(candidates, policy, &above, port);
        }
    }
    gather(candidates, policy, &(HostPattern){PATTERN_ANY}, port);
}

static Inspection inspection_of(const Candidates *candidates, uint16_t port) {
    bool is_named = false, is_exempt = false;
    for (size_t i = 0; i < candidates->count; i++) {
        const Rule *rule = candidates->rules[i];
        if (!rule_has_port(rule, port))
            continue;
        if (rule_has_conditions(rule) || rule->inspection == INSPECT_YES)
            return INSPECT_YES;
        is_named |= rule->pattern.kind != PATTERN_RANGE;
        is_exempt |= rule->inspection == INSPECT_NO;
    }
    return is_exempt ? INSPECT_NO : is_named && port_is_web(port) ? INSPECT_YES : INSPECT_UNSAID;
}

static const Rule *find_condition(const Candidates *candidates) {
    FOR_EACH_OF(rule, candidates->rules, candidates->count)
        if (rule_has_conditions(*rule))
            return *rule;
    return NULL;
}

static void consider(Verdict *verdict, const Rule *rule, Action action) {
    if (!verdict->rule || action > verdict->action) {
        verdict->rule = rule;
        verdict->action = action;
    }
}

static Verdict judge_connection(const Candidates *candidates, uint16_t port) {
    Verdict verdict = {.action = ACTION_DENY, .inspection = inspection_of(candidates, port)};
    for (size_t i = 0; i < candidates->count; i++) {
        const Rule *rule = candidates->rules[i];
        if (!rule_has_conditions(rule) && (candidates->is_open || rule->action == ACTION_DENY))
            consider(&verdict, rule, rule->action);
        else if (rule->action != ACTION_DENY && rule_has_port(rule, port))
            consider(&verdict, rule, ACTION_ALLOW);
    }
    verdict.is_closed = verdict.action == ACTION_DENY;
    return verdict;
}

/* One way in which a server might understand a request. */
typedef struct {
    Str method, path, query;
    const char *ref; /* one that it pushes */
    bool deletes, hides_refs, only_downloads;
    bool is_over_ssh, is_rooted; /* see GitCommand */
} Interpretation;

/* Deny and ask rules are matched loosely, and allow rules exactly. */
static bool is_restrictive(const Rule *rule) {
    return rule->action != ACTION_ALLOW;
}

static bool has_method(const Rule *rule, Str method) {
    if (is_restrictive(rule) && str_equal(method, STR(METHOD_ANY)))
        return true;
    for (size_t i = 0; i < rule->methods.count; i++)
        if ((is_restrictive(rule) ? str_equal_nocase : str_equal)(str_from(rule->methods.items[i]), method))
            return true;
    return rule->methods.count == 0;
}

static bool has_path(const Rule *rule, Str path) {
    for (size_t i = 0; i < rule->paths.count; i++)
        if (path_glob_covers(str_from(rule->paths.items[i]), path, is_restrictive(rule)))
            return true;
    return rule->paths.count == 0;
}

static bool has_repository(const Rule *rule, const char *prefix, const char *suffix, Str path) {
    for (size_t i = 0; i < rule->repositories.count; i++) {
        _free_ char *glob = xasprintf("%s/%s%s", prefix, rule->repositories.items[i], suffix);
        if (path_matches_glob(str_from(glob), path, is_restrictive(rule)))
            return true;
    }
    return false;
}

static bool has_ref(const Rule *rule, const Interpretation *view) {
    if (rule->deletions == (view->deletes ? DELETIONS_NEVER : DELETIONS_ONLY))
        return false;
    for (size_t i = 0; i < rule->pushes.count; i++)
        if (git_ref_matches(rule->pushes.items[i], view->ref, is_restrictive(rule)))
            return true;
    return false;
}

static GitService service_in(const Interpretation *view, Str *repository) {
    GitService service = git_service(view->method, view->path, view->query, repository);
    return service != GIT_LFS_BATCH ? service : view->only_downloads ? GIT_LFS_DOWNLOAD : GIT_LFS_UPLOAD;
}

/* For an allow or an ask rule. An ask rule lets through what leads up to its push. */
static bool git_allows(const Rule *rule, const Interpretation *view) {
    Str repository;
    GitService service = service_in(view, &repository);
    if (service == GIT_NONE || !has_repository(rule, "", "", repository))
        return false;
    if (service != GIT_PUSH)
        return rule->action == ACTION_ALLOW && (service != GIT_LFS_UPLOAD || rule->pushes.count > 0);
    return !view->hides_refs && (view->ref ? has_ref(rule, view) : rule->pushes.count > 0);
}

/* LFS objects belong to no branch. So a rule for some branches decides on an upload only if no other does. */
static bool is_upload_under(const Rule *rule, const Interpretation *view) {
    Str repository;
    return rule->pushes.count > 0 && rule->deletions != DELETIONS_ONLY &&
           service_in(view, &repository) == GIT_LFS_UPLOAD &&
           has_repository(rule, view->is_rooted ? "/**" : "", "", repository);
}

static bool git_restricts(const Rule *rule, const Interpretation *view) {
    const char *prefix = view->is_rooted ? "/**" : "";
    if (rule->pushes.count == 0)
        return has_repository(rule, prefix, "/**", view->path) ||
               has_repository(rule, prefix, ".git/**", view->path);
    if ((strv_contains(&rule->pushes, "*") || strv_contains(&rule->pushes, "refs/*")) &&
        is_upload_under(rule, view))
        return true;
    if (!view->hides_refs && !(view->ref && has_ref(rule, view)))
        return false;
    FOR_EACH(suffix,
             ((const char *[]){"/git-receive-pack", ".git/git-receive-pack", "/.git/git-receive-pack"}))
        if (has_repository(rule, prefix, *suffix, view->path))
            return true;
    return false;
}

/* For a rule that is not a git rule. */
static bool covers_request(const Rule *rule, const Interpretation *view) {
    if (view->is_over_ssh || rule_needs_sign_in(rule))
        return !rule_has_conditions(rule);
    return has_method(rule, view->method) && has_path(rule, view->path);
}

static Verdict judge_one_method(const Candidates *candidates, const Interpretation *view) {
    Verdict verdict = {.action = ACTION_DENY, .ref = view->ref, .deletes = view->deletes};
    for (size_t i = 0; i < candidates->count; i++) {
        const Rule *rule = candidates->rules[i];
        bool is_git = rule->repositories.count > 0;
        if (is_git ? is_restrictive(rule) && git_restricts(rule, view) : covers_request(rule, view))
            consider(&verdict, rule, rule->action);
        else if (is_git && rule->action != ACTION_DENY && git_allows(rule, view))
            consider(&verdict, rule, ACTION_ALLOW);
    }
    for (size_t i = 0; i < candidates->count && !verdict.rule; i++)
        if (candidates->rules[i]->action == ACTION_ASK && is_upload_under(candidates->rules[i], view))
            consider(&verdict, candidates->rules[i], ACTION_ASK);
    return verdict;
}

/* For an unknown method, the strictest verdict is either that for a method which a deny or ask rule names,
 * or that for one which no rule names. */
static Verdict judge_interpretation(const Candidates *candidates, const Interpretation *view) {
    Verdict verdict = judge_one_method(candidates, view);
    if (!str_equal(view->method, STR(METHOD_ANY)))
        return verdict;
    Interpretation unnamed = *view;
    unnamed.method = STR("");
    Verdict other = judge_one_method(candidates, &unnamed);
    return other.action > verdict.action ? other : verdict;
}

static Verdict judge_refs(const Candidates *candidates, Interpretation view, const GitPush *push) {
    view.hides_refs = push && push->unreadable;
    Verdict strictest = judge_interpretation(candidates, &view);
    if (view.hides_refs && strictest.action == ACTION_ASK && strictest.rule->repositories.count > 0)
        strictest.action = ACTION_DENY; /* the approver would not see every ref */
    for (size_t i = 0; push && !push->unreadable && i < push->refs.count; i++) {
        view.ref = push->refs.items[i];
        view.deletes = git_push_deletes(push, i);
        Verdict verdict = judge_interpretation(candidates, &view);
        if (i == 0 || verdict.action > strictest.action)
            strictest = verdict;
    }
    return strictest;
}

static GitCommand git_command_in(const PolicyQuery *query) {
    const Operation *operation = query->operation;
    return operation && operation->kind == OPERATION_COMMAND ? git_parse_command(str_from(operation->text))
                                                             : (GitCommand){};
}

static Verdict judge_request(const Candidates *candidates, const PolicyQuery *query) {
    const HttpHead *request = query->request;
    _strv_ Strv methods = {}, paths = {};
    bool is_clear = http_list_methods(request, &methods);
    size_t n_in_head = methods.count;
    if (query->body)
        overrides_list(query->body, &methods);
    if (candidates->has_paths || candidates->has_git)
        is_clear &= request_path_interpretations(request, &paths);
    else
        STRV_ADD(&paths, "/");

    /* Git never sends an ambiguous push, and judging each ref under each interpretation would be too slow. */
    const GitPush *push = candidates->has_git ? query->push : NULL;
    if (push && push->refs.count > 1 && (methods.count * paths.count > 1 || request->target.len > KIB))
        return (Verdict){.action = ACTION_DENY, .is_unclear = true};

    bool is_rooted = git_command_in(query).is_rooted;
    Verdict strictest = {};
    for (size_t i = 0; i < (is_clear ? methods.count * paths.count : 1) && strictest.action != ACTION_DENY;
         i++) {
        Interpretation view = {str_from(methods.items[i / paths.count]),
                               str_from(paths.items[i % paths.count]),
                               url_query(request->target),
                               .only_downloads = query->only_downloads,
                               .is_over_ssh = query->operation,
                               .is_rooted = is_rooted};
        Verdict verdict = judge_refs(candidates, view, push);
        verdict.is_unclear = i > 0;
        verdict.by_body = i / paths.count >= n_in_head;
        if (i == 0 || verdict.action > strictest.action)
            strictest = verdict;
    }
    return is_clear || strictest.action == ACTION_DENY ? strictest
                                                       : (Verdict){.action = ACTION_DENY, .is_unclear = true};
}

/* A git command over SSH, as the request that does the same over HTTP. */
typedef struct {
    PolicyQuery query;
    HttpHead request;
    Buf target;
} Translation;

static void translation_free(Translation *translation) {
    buf_free(&translation->target);
}

/* Returns NULL if the query is not for a git command. */
static const PolicyQuery *translate(const PolicyQuery *query, Translation *out) {
    GitCommand command = git_command_in(query);
    if (command.service == GIT_NONE)
        return NULL;
    bool is_lfs = command.service != GIT_FETCH && command.service != GIT_PUSH;
    str_strip_suffix(&command.repository, STR(".git"));
    buf_printf(&out->target, "/%.*s.git/%s", (int)command.repository.len, command.repository.ptr,
               is_lfs                         ? "info/lfs/objects/batch"
               : command.service == GIT_FETCH ? "git-upload-pack"
               : query->push                  ? "git-receive-pack"
                                              : "info/refs?service=git-receive-pack");
    out->request =
        (HttpHead){.method = command.service == GIT_PUSH && !query->push ? STR("GET") : STR("POST"),
                   .target = buf_str(&out->target)};
    out->query = *query;
    out->query.request = &out->request;
    out->query.only_downloads = command.service == GIT_LFS_DOWNLOAD;
    return &out->query;
}

static Verdict judge_operation(const Candidates *candidates, const PolicyQuery *query) {
    const Operation *operation = query->operation;
    _cleanup_(translation_free) Translation translation = {};
    if (candidates->has_git && translate(query, &translation))
        return judge_request(candidates, &translation.query);

    /* Any command could get round a rule for some commands or for git. So beside such a rule, an allow rule
     * with no conditions opens none. Nor does it ever open forwarding. */
    bool must_be_named =
        operation->kind == OPERATION_FORWARD ||
        (operation->kind == OPERATION_COMMAND && (candidates->has_git || candidates->has_commands));
    Verdict verdict = {.action = ACTION_DENY};
    FOR_EACH_OF(each, candidates->rules, candidates->count) {
        const Rule *rule = *each;
        if (!operation_matches(operation, rule))
            continue;
        consider(&verdict, rule, rule->action);
        verdict.logs_statements |= rule->logs_statements;
    }
    FOR_EACH_OF(rule, candidates->rules, candidates->count)
        if (!rule_has_conditions(*rule) && (verdict.rule || !must_be_named))
            consider(&verdict, *rule, (*rule)->action);
    return verdict;
}

Verdict policy_judge(const Policy *policy, const PolicyQuery *query) {
    _cleanup_(candidates_free) Candidates candidates = {};
    gather_all(&candidates, policy, query->host, query->port);
    Verdict verdict = judge_connection(&candidates, query->port);
    const Rule *condition = verdict.inspection == INSPECT_NO ? NULL : find_condition(&candidates);
    if (query->request && !verdict.is_closed)
        verdict = judge_request(&candidates, query);
    else if (query->operation && query->operation->kind != OPERATION_SIGN_IN && !verdict.is_closed)
        verdict = judge_operation(&candidates, query);
    verdict.condition = condition;
    if (!policy->key_policy)
        return verdict;

    Verdict above = policy_judge(policy->key_policy, query);
    bool logs_statements = verdict.logs_statements || above.logs_statements;
    Inspection inspection = verdict.inspection;
    if (above.inspection == INSPECT_YES || inspection == INSPECT_NO) /* both policies must exempt the port */
        inspection = above.inspection;
    if (above.action > verdict.action || above.action == ACTION_DENY) {
        verdict = above;
        verdict.by_key_policy = true;
    }
    verdict.inspection = inspection;
    verdict.logs_statements = logs_statements;
    verdict.condition = condition ?: above.condition;
    return verdict;
}

/* The reason does not give the address, since the guest gets to read it. */
int policy_check_address(const Policy *policy, const Host *host, const Address *address, uint16_t port,
                         Error *err) {
    Address inner = address_unwrap(address);
    for (; policy; policy = policy->key_policy) {
        for (size_t i = 0; i < policy->n_rules; i++) {
            const Rule *rule = policy->rules[i];
            if (rule->action == ACTION_DENY && rule->pattern.kind == PATTERN_RANGE &&
                !rule_has_conditions(rule) && (rule->ports == PORTS_WEB || rule_has_port(rule, port)) &&
                (range_contains(&rule->pattern.range, address) ||
                 range_contains(&rule->pattern.range, &inner)))
                return fail(err, -EACCES,
                            "%s leads to an address that the rule %s denies; only a policy without it would "
                            "allow that",
                            host->name, rule->text);
        }
    }
    return 0;
}

static GitService service_of(const PolicyQuery *query, Str *repository) {
    Str target = query->request->target;
    return service_in(&(Interpretation){query->request->method, url_path(target), url_query(target),
                                        .only_downloads = query->only_downloads},
                      repository);
}

static void describe(const Verdict *verdict, const PolicyQuery *query, Buf *out) {
    const HttpHead *request = verdict->is_closed ? NULL : query->request;
    Str path = request ? url_path(request->target) : STR(""), repository;
    GitService service = request ? service_of(query, &repository) : GIT_NONE;
    if (service == GIT_PUSH && verdict->deletes)
        buf_printf(out, "a push that deletes %.100s from ", verdict->ref);
    else if (service == GIT_PUSH)
        buf_printf(out, "a push %s%.100s%sto ", verdict->ref ? "of " : "", verdict->ref ?: "",
                   verdict->ref ? " " : "");
    else if (service == GIT_FETCH)
        buf_append(out, STR("a fetch from "));
    else if (service != GIT_NONE)
        buf_append(out, service == GIT_LFS_UPLOAD ? STR("an LFS upload to ") : STR("an LFS download from "));
    else if (request)
        buf_printf(out, "%.*s ", STR_ARG(str_head(request->method, 32)));
    else if (query->operation && !verdict->is_closed)
        operation_describe(query->operation, out);
    buf_printf(out, "%s:%u%.*s", query->host->name, query->port, STR_ARG(service ? repository : path));
}

/* Returns NULL if the request has text that would not be safe to paste into a shell. */
static json_t *missing_rule(const Verdict *verdict, const PolicyQuery *query) {
    json_auto_t *hosts = json_sprintf("%s:%u", query->host->name, query->port);
    if (verdict->is_closed)
        return TAKE(hosts);
    if (!query->request)
        return operation_is_plain(query->operation)
                   ? json_pack("{sO, s[s]}", "host", hosts, operation_key(query->operation),
                               query->operation->text)
                   : NULL;

    const HttpHead *request = query->request;
    _buf_ Buf glob = {};
    Str path = url_path(request->target), ref = str_from(verdict->ref ?: "*");
    GitService service = service_of(query, &path);
    path_to_glob(&glob, service ? str_skip(path, 1) : path);
    str_strip_prefix(&ref, STR("refs/heads/"));
    if (buf_len(&glob) > 200 || !str_is_word(request->method, "-_") ||
        !str_is_word(ref, verdict->ref ? "-_./+@" : "*"))
        return NULL;
    if (!service)
        return json_pack("{sO, s[s%], s[s]}", "host", hosts, "methods", request->method.ptr,
                         request->method.len, "paths", buf_cstr(&glob));
    return json_pack("{sO, s{s[s], so*}}", "host", hosts, "git", "repos", buf_cstr(&glob), "push",
                     service == GIT_PUSH || service == GIT_LFS_UPLOAD ? json_pack("[s]", ref.ptr) : NULL);
}

int verdict_explain(const Verdict *verdict, const PolicyQuery *query, Buf *suggestion, Error *err) {
    _buf_ Buf subject = {}, text = {};
    _cleanup_(translation_free) Translation translation = {};
    query = translate(query, &translation) ?: query;
    describe(verdict, query, &subject);
    const char *what = buf_cstr(&subject);
    if (verdict->by_body && query->body->unreadable)
        return fail(
            err, -EACCES,
            "the body of %s might name a forbidden method in `_method`, and cannot be checked, as %s; "
            "send a smaller or plainer body, or allow every method on that path",
            what, query->body->unreadable);
    if (verdict->by_body)
        return fail(
            err, -EACCES,
            "the body of %s names a method in `_method` that is not allowed there; leave that field out",
            what);
    if (verdict->is_unclear)
        return fail(
            err, -EACCES,
            "a server might take %s for a request that is not allowed; spell its path and method plainly",
            what);
    if (query->push && query->push->unreadable && !verdict->is_closed)
        return fail(err, -EACCES, "the refs of %s cannot be read, as %s; use an ordinary `git push`", what,
                    query->push->unreadable);

    json_auto_t *rule = verdict->rule ? NULL : missing_rule(verdict, query);
    if (json_is_string(rule))
        buf_append(&text, str_from(json_string_value(rule)));
    else if (rule)
        rule_write(&text, rule);
    if (suggestion)
        buf_append(suggestion, buf_str(&text));

    if (verdict->by_key_policy && verdict->is_closed && !verdict->rule)
        return fail(err, -EACCES,
                    "the policy of this sandbox's key does not allow %s; ask an admin for a key made with a "
                    "wider --policy, or with `airlock e2b env --allow %s`",
                    what, what);
    if (verdict->by_key_policy)
        return fail(err, -EACCES,
                    "the policy of this sandbox's key does not allow %s; ask an admin for a key made with a "
                    "wider --policy",
                    what);
    if (verdict->rule)
        return fail(err, -EACCES, "the rule %.300s denies %s; only a policy without it would allow that",
                    verdict->rule->text, what);
    if (!rule)
        return fail(err, -EACCES, "no rule allows %s; add one to the policy", what);
    return fail(err, -EACCES,
                json_is_string(rule) ? "no rule allows %s; allow it with --allow %s"
                                     : "no rule allows %s; allow it with --allow '%s'",
                what, buf_cstr(&text));
}
