#include "policy/verdict.h"

#include "base/alloc.h"
#include "http/url.h"
#include "policy/path.h"

/* The rules that bear on one host and port. */
typedef struct {
    const Rule **rules;
    size_t count;
    bool has_paths, has_git;
    bool is_open;        /* some rule allows or asks */
    bool allows_settled; /* less specific allow rules no longer count */
} Bearing;

static void bearing_free(Bearing *bearing) {
    free(bearing->rules);
}

/* Conditions on a host also keep wider rules from opening its other ports. A deny or ask rule that names
 * no port holds on all that are open. */
static void gather(Bearing *bearing, const Policy *policy, const HostPattern *pattern, uint16_t port) {
    bool settles = false;
    for (const Rule *rule = policy_find(policy, pattern); rule; rule = rule->next) {
        bool allows = rule->action == ACTION_ALLOW, has_port = rule_has_port(rule, port);
        if (allows && bearing->allows_settled)
            continue;
        settles |= allows && (has_port || rule_has_conditions(rule));
        bearing->is_open |= has_port && rule->action != ACTION_DENY;
        if (!has_port && (allows || rule->ports != PORTS_WEB))
            continue;
        *APPEND(bearing->rules, bearing->count) = rule;
        bearing->has_paths |= rule->paths.count > 0;
        bearing->has_git |= rule->repositories.count > 0;
    }
    bearing->allows_settled |= settles;
}

/* From the most specific pattern to the least. */
static void gather_all(Bearing *bearing, const Policy *policy, const Host *host, uint16_t port) {
    Address address;
    if (host_is_address(host, &address)) {
        for (int length = 32; length >= 0; length--)
            if (policy->range_lengths >> length & 1)
                gather(bearing, policy,
                       &(HostPattern){PATTERN_RANGE, .range = range_around(&address, 96 + (unsigned)length)},
                       port);
    } else {
        gather(bearing, policy, &(HostPattern){PATTERN_NAME, *host}, port);
        for (const char *dot = host->name; (dot = strchr(dot + 1, '.'));) {
            HostPattern above = {PATTERN_SUBDOMAINS};
            STR_COPY(above.host.name, str_from(dot + 1));
            gather(bearing, policy, &above, port);
        }
    }
    gather(bearing, policy, &(HostPattern){PATTERN_ANY}, port);
}

static Inspection inspection_of(const Bearing *bearing, uint16_t port) {
    bool is_named = false, is_unread = false;
    for (size_t i = 0; i < bearing->count; i++) {
        const Rule *rule = bearing->rules[i];
        if (!rule_has_port(rule, port))
            continue;
        if (rule_has_conditions(rule) || rule->inspection == INSPECT_YES)
            return INSPECT_YES;
        is_named |= rule->pattern.kind != PATTERN_RANGE;
        is_unread |= rule->inspection == INSPECT_NO;
    }
    return is_unread ? INSPECT_NO : is_named && port_is_web(port) ? INSPECT_YES : INSPECT_UNSAID;
}

static const Rule *find_condition(const Bearing *bearing) {
    FOR_EACH_OF(rule, bearing->rules, bearing->count)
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

static Verdict judge_connection(const Bearing *bearing, uint16_t port) {
    Verdict verdict = {.action = ACTION_DENY, .inspection = inspection_of(bearing, port)};
    for (size_t i = 0; i < bearing->count; i++) {
        const Rule *rule = bearing->rules[i];
        if (!rule_has_conditions(rule) && (bearing->is_open || rule->action == ACTION_DENY))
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
    bool hides_refs;
} Reading;

/* A rule that holds something back is matched loosely, and one that allows it exactly. */
static bool is_guard(const Rule *rule) {
    return rule->action != ACTION_ALLOW;
}

static bool has_method(const Rule *rule, Str method) {
    if (is_guard(rule) && str_equal(method, STR(METHOD_ANY)))
        return true;
    for (size_t i = 0; i < rule->methods.count; i++)
        if ((is_guard(rule) ? str_equal_nocase : str_equal)(str_from(rule->methods.items[i]), method))
            return true;
    return rule->methods.count == 0;
}

static bool has_path(const Rule *rule, Str path) {
    for (size_t i = 0; i < rule->paths.count; i++)
        if (path_glob_covers(str_from(rule->paths.items[i]), path, is_guard(rule)))
            return true;
    return rule->paths.count == 0;
}

static bool has_repository(const Rule *rule, const char *suffix, Str path) {
    for (size_t i = 0; i < rule->repositories.count; i++) {
        _free_ char *glob = xasprintf("/%s%s", rule->repositories.items[i], suffix);
        if (path_matches_glob(str_from(glob), path, is_guard(rule)))
            return true;
    }
    return false;
}

static bool has_ref(const Rule *rule, const char *ref) {
    for (size_t i = 0; i < rule->pushes.count; i++)
        if (git_ref_matches(rule->pushes.items[i], ref, is_guard(rule)))
            return true;
    return false;
}

static bool git_allows(const Rule *rule, const Reading *reading) {
    Str repository;
    GitService service = git_service(reading->method, reading->path, reading->query, &repository);
    if (service == GIT_NONE || !has_repository(rule, "", repository))
        return false;
    if (service == GIT_FETCH)
        return rule->action == ACTION_ALLOW;
    return !reading->hides_refs && (reading->ref ? has_ref(rule, reading->ref) : rule->pushes.count > 0);
}

static bool git_guards(const Rule *rule, const Reading *reading) {
    if (rule->pushes.count == 0)
        return has_repository(rule, "/**", reading->path) || has_repository(rule, ".git/**", reading->path);
    return (reading->hides_refs || (reading->ref && has_ref(rule, reading->ref))) &&
           (has_repository(rule, "/git-receive-pack", reading->path) ||
            has_repository(rule, ".git/git-receive-pack", reading->path));
}

static Verdict judge_one_method(const Bearing *bearing, const Reading *reading) {
    Verdict verdict = {.action = ACTION_DENY, .ref = reading->ref};
    for (size_t i = 0; i < bearing->count; i++) {
        const Rule *rule = bearing->rules[i];
        bool is_git = rule->repositories.count > 0;
        if (is_git ? is_guard(rule) && git_guards(rule, reading)
                   : has_method(rule, reading->method) && has_path(rule, reading->path))
            consider(&verdict, rule, rule->action);
        else if (is_git && rule->action != ACTION_DENY && git_allows(rule, reading))
            consider(&verdict, rule, ACTION_ALLOW); /* an ask rule lets through what leads up to its push */
    }
    return verdict;
}

/* The worst that any method can be is either one that a deny or ask rule names, or one that no rule does. */
static Verdict judge_reading(const Bearing *bearing, const Reading *reading) {
    Verdict verdict = judge_one_method(bearing, reading);
    if (!str_equal(reading->method, STR(METHOD_ANY)))
        return verdict;
    Reading unnamed = *reading;
    unnamed.method = STR("");
    Verdict other = judge_one_method(bearing, &unnamed);
    return other.action > verdict.action ? other : verdict;
}

static Verdict judge_refs(const Bearing *bearing, Reading reading, const GitPush *push) {
    reading.hides_refs = push && push->unreadable;
    Verdict strictest = judge_reading(bearing, &reading);
    for (size_t i = 0; push && !push->unreadable && i < push->refs.count; i++) {
        reading.ref = push->refs.items[i];
        Verdict verdict = judge_reading(bearing, &reading);
        if (i == 0 || verdict.action > strictest.action)
            strictest = verdict;
    }
    return strictest;
}

static Verdict judge_request(const Bearing *bearing, const PolicyQuery *attempt) {
    const HttpHead *request = attempt->request;
    _strv_ Strv methods = {}, paths = {};
    bool is_clear = http_list_methods(request, &methods);
    size_t n_in_head = methods.count;
    if (attempt->body)
        overrides_list(attempt->body, &methods);
    if (bearing->has_paths || bearing->has_git)
        is_clear &= request_path_interpretations(request, &paths);
    else
        STRV_ADD(&paths, "/");

    /* Git itself has no need of anything else, and each reading would be held against each ref. */
    const GitPush *push = bearing->has_git ? attempt->push : NULL;
    if (push && push->refs.count > 1 && (methods.count * paths.count > 1 || request->target.len > KIB))
        return (Verdict){.action = ACTION_DENY, .is_unclear = true};

    Verdict strictest = {};
    for (size_t i = 0; i < (is_clear ? methods.count * paths.count : 1) && strictest.action != ACTION_DENY;
         i++) {
        Reading reading = {str_from(methods.items[i / paths.count]), str_from(paths.items[i % paths.count]),
                           url_query(request->target)};
        Verdict verdict = judge_refs(bearing, reading, push);
        verdict.is_unclear = i > 0;
        verdict.by_body = i / paths.count >= n_in_head;
        if (i == 0 || verdict.action > strictest.action)
            strictest = verdict;
    }
    return is_clear || strictest.action == ACTION_DENY ? strictest
                                                       : (Verdict){.action = ACTION_DENY, .is_unclear = true};
}

Verdict policy_judge(const Policy *policy, const PolicyQuery *attempt) {
    _cleanup_(bearing_free) Bearing bearing = {};
    gather_all(&bearing, policy, attempt->host, attempt->port);
    Verdict verdict = judge_connection(&bearing, attempt->port);
    const Rule *condition = verdict.inspection == INSPECT_NO ? NULL : find_condition(&bearing);
    if (attempt->request && !verdict.is_closed)
        verdict = judge_request(&bearing, attempt);
    verdict.condition = condition;
    if (!policy->key_policy)
        return verdict;

    Verdict above = policy_judge(policy->key_policy, attempt);
    Inspection inspection = verdict.inspection;
    if (above.inspection == INSPECT_YES || inspection == INSPECT_NO) /* it takes both to exempt a port */
        inspection = above.inspection;
    if (above.action > verdict.action || above.action == ACTION_DENY) {
        verdict = above;
        verdict.by_key_policy = true;
    }
    verdict.inspection = inspection;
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

static GitService service_of(const HttpHead *request, Str *repository) {
    return git_service(request->method, url_path(request->target), url_query(request->target), repository);
}

static void describe(const Verdict *verdict, const PolicyQuery *attempt, Buf *out) {
    const HttpHead *request = verdict->is_closed ? NULL : attempt->request;
    Str path = request ? url_path(request->target) : STR(""), repository;
    GitService service = request ? service_of(request, &repository) : GIT_NONE;
    if (service == GIT_PUSH)
        buf_printf(out, "a push %s%.100s%sto ", verdict->ref ? "of " : "", verdict->ref ?: "",
                   verdict->ref ? " " : "");
    else if (service == GIT_FETCH)
        buf_append(out, STR("a fetch from "));
    else if (request)
        buf_printf(out, "%.*s ", STR_ARG(str_head(request->method, 32)));
    buf_printf(out, "%s:%u%.*s", attempt->host->name, attempt->port, STR_ARG(service ? repository : path));
}

/* NULL where the attempt holds text that would not be safe to paste. */
static json_t *missing_rule(const Verdict *verdict, const PolicyQuery *attempt) {
    json_auto_t *hosts = json_sprintf("%s:%u", attempt->host->name, attempt->port);
    if (verdict->is_closed)
        return TAKE(hosts);

    const HttpHead *request = attempt->request;
    _buf_ Buf glob = {};
    Str path = url_path(request->target), ref = str_from(verdict->ref ?: "*");
    GitService service = service_of(request, &path);
    path_to_glob(&glob, service ? str_skip(path, 1) : path);
    str_strip_prefix(&ref, STR("refs/heads/"));
    if (buf_len(&glob) > 200 || !str_is_word(request->method, "-_") ||
        !str_is_word(ref, verdict->ref ? "-_./+@" : "*"))
        return NULL;
    if (!service)
        return json_pack("{sO, s[s%], s[s]}", "host", hosts, "methods", request->method.ptr,
                         request->method.len, "paths", buf_cstr(&glob));
    return json_pack("{sO, s{s[s], so*}}", "host", hosts, "git", "repos", buf_cstr(&glob), "push",
                     service == GIT_PUSH ? json_pack("[s]", ref.ptr) : NULL);
}

int verdict_explain(const Verdict *verdict, const PolicyQuery *attempt, Buf *cure, Error *err) {
    _buf_ Buf subject = {}, text = {};
    describe(verdict, attempt, &subject);
    const char *what = buf_cstr(&subject);
    if (verdict->by_body && attempt->body->unreadable)
        return fail(
            err, -EACCES,
            "the body of %s might name a forbidden method in `_method`, and cannot be checked, as %s; "
            "send a smaller or plainer body, or allow every method on that path",
            what, attempt->body->unreadable);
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
    if (attempt->push && attempt->push->unreadable && !verdict->is_closed)
        return fail(err, -EACCES, "the refs of %s cannot be told, as %s; push in the plain way", what,
                    attempt->push->unreadable);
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

    json_auto_t *rule = missing_rule(verdict, attempt);
    if (!rule)
        return fail(err, -EACCES, "no rule allows %s; add one to the policy", what);
    if (json_is_string(rule))
        buf_append(&text, str_from(json_string_value(rule)));
    else
        rule_write(&text, rule);
    if (cure)
        buf_append(cure, buf_str(&text));
    return fail(err, -EACCES,
                json_is_string(rule) ? "no rule allows %s; allow it with --allow %s"
                                     : "no rule allows %s; allow it with --allow '%s'",
                what, buf_cstr(&text));
}
