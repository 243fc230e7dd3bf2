#include "policy/policy.h"

#include "base/alloc.h"
#include "base/units.h"
#include "policy/overlap.h"
#include "policy/typo.h"
#include "policy/volume_access.h"

const char *const budget_names[] = {"requests", "upload", "download"};

const Rule *policy_find(const Policy *policy, const HostPattern *pattern) {
    const json_t *number = json_object_get(policy->index, pattern_format(pattern).text);
    return number ? policy->rules[json_integer_value(number)] : NULL;
}

static RuleList rules_of(const Policy *policy) {
    return (RuleList){policy->rules, policy->n_rules};
}

static bool forbids_inspection(const Rule *rule) {
    return rule->inspection == INSPECT_NO;
}

/* A tightened rule simply overrides `inspect: false`. Its author could not have foreseen the conflict. */
static bool needs_inspection(const Rule *rule) {
    return (rule_has_conditions(rule) || rule->inspection == INSPECT_YES) && !rule->is_tightened;
}

static bool restricts_by_inspection(const Rule *rule) {
    return rule->action != ACTION_ALLOW && needs_inspection(rule);
}

static bool allows_all(const Rule *rule) {
    return rule->action == ACTION_ALLOW && !rule_has_conditions(rule);
}

/* The groups for downloads are left out, since a rule for the host is the intended way to allow more than
 * downloads. */
static bool allows_some(const Rule *rule) {
    return rule->action == ACTION_ALLOW && rule_has_conditions(rule) && !rule->only_downloads;
}

int policy_check_conflicts(const Policy *policy, size_t *position, Error *err) {
    /* Among allow rules the more specific one wins, so they conflict only if they have the same hosts. */
    const Rule *a, *b;
    if (overlap_find(rules_of(policy),
                     &(OverlapQuery){forbids_inspection, needs_inspection, .same_hosts = true}, &a, &b) ||
        overlap_find(rules_of(policy), &(OverlapQuery){forbids_inspection, restricts_by_inspection}, &a, &b))
        error_format(err,
                     "the rules %.250s and %.250s clash, as one needs inspection and the other turns it off; "
                     "remove one",
                     a->text, b->text);
    else if (overlap_find(rules_of(policy), &(OverlapQuery){allows_all, allows_some, .same_hosts = true}, &a,
                          &b))
        error_format(err, "the rule %.250s allows all of %s, which undoes the rule %.250s; remove one",
                     a->text, pattern_format(&a->pattern).text, b->text);
    else
        return 0;
    *position = MAX(a->position, b->position);
    return -EINVAL;
}

static const Rule *find_guard(const Policy *policy, const Rule *open) {
    FOR_EACH_OF(guard, policy->rules, policy->n_rules)
        if ((*guard)->action != ACTION_ALLOW && (*guard)->ports == PORTS_WEB && rule_has_conditions(*guard) &&
            (pattern_covers(&open->pattern, &(*guard)->pattern) ||
             pattern_covers(&(*guard)->pattern, &open->pattern)))
            return *guard;
    return NULL;
}

void policy_add_warnings(const Policy *policy, json_t *warnings) {
    enum {
        MAX_LOOKED_AT = 64 /* keeps the cost linear in the rules */
    };
    for (size_t i = 0, count = 0; i < policy->n_rules && count < MAX_LOOKED_AT; i++) {
        const Rule *rule = policy->rules[i];
        if (rule->action == ACTION_DENY || rule->ports == PORTS_WEB || port_is_web(rule->port) ||
            rule_has_conditions(rule) || rule->inspection)
            continue;
        count++;
        const Rule *guard = find_guard(policy, rule);
        if (!guard)
            continue;
        json_array_append_new(
            warnings, json_sprintf("the rule %s also holds on %s, so all but a web server is refused there, "
                                   "unless a secret signs in; give "
                                   "it `inspect: false` to exempt it, or `inspect: true` if it is one",
                                   guard->text, rule->text));
        return;
    }
}

static bool denies_all_of(const Rule *denial, const Rule *rule) {
    if (denial->action != ACTION_DENY || rule_has_conditions(denial) ||
        !pattern_covers(&denial->pattern, &rule->pattern))
        return false;
    if (rule->ports == PORTS_WEB)
        return rule_has_port(denial, 80) && rule_has_port(denial, 443);
    return denial->ports == PORTS_ANY || (rule->ports == PORTS_ONE && rule_has_port(denial, rule->port));
}

void policy_warn_if_denied(const Policy *policy, const Rule *rule, json_t *warnings) {
    for (; policy; policy = policy->key_policy)
        FOR_EACH_OF(denial, policy->rules, policy->n_rules)
            if (denies_all_of(*denial, rule)) {
                json_array_append_new(
                    warnings,
                    json_sprintf(
                        "%s is still refused, as the rule %s denies it; remove that rule to allow it",
                        rule->text, (*denial)->text));
                return;
            }
}

/* Consumes `rule`. */
static int insert(Policy *policy, Rule *rule, Error *err) {
    rule->next = policy_find(policy, &rule->pattern);
    rule->position = policy->n_rules;
    policy->index = policy->index ?: json_object();
    json_object_set_new(policy->index, pattern_format(&rule->pattern).text,
                        json_integer((json_int_t)policy->n_rules));
    if (rule->pattern.kind == PATTERN_RANGE && address_is_ipv4(&rule->pattern.range.base))
        policy->range_lengths |= UINT64_C(1) << (rule->pattern.range.bits - 96);
    *APPEND(policy->rules, policy->n_rules) = rule;
    policy->text_size += strlen(rule->text);

    if (!policy->is_stored && policy->n_rules > POLICY_MAX_RULES)
        return fail(err, -EINVAL, "there are more than %d rules; give fewer", POLICY_MAX_RULES);
    if (!policy->is_stored && policy->text_size > POLICY_MAX_TEXT)
        return fail(err, -EINVAL, "with their groups written out the rules take more than 8 MiB; give fewer");
    return 0;
}

/* An item of one of the policy's lists, or one member of the group that it names. */
typedef struct {
    Action action;
    const json_t *item;
    bool is_stored;
    const char *member;
} Source;

int policy_parse_rule(const json_t *item, const char *hosts, Action action, Rule **ret, Error *err) {
    _cleanup_(rule_freep) Rule *rule = NULL;
    TRY(rule_parse_lenient(item, hosts, action, &rule, err));
    TRY(typo_check_rule(item, hosts, rule, err));
    if (action != ACTION_DENY)
        TRY(pattern_check_wildcard(&rule->pattern, err));
    *ret = TAKE(rule);
    return 0;
}

static int parse(const Source *source, Rule **ret, Error *err) {
    if (!source->is_stored)
        return policy_parse_rule(source->item, source->member, source->action, ret, err);
    TRY(rule_parse_lenient(source->item, source->member, source->action, ret, err));

    /* The rule is kept with no ports, since its conditions also stop wider rules from opening those hosts. */
    if (source->action == ACTION_ALLOW && pattern_is_public_suffix(&(*ret)->pattern))
        (*ret)->ports = PORTS_NONE;
    return 0;
}

/* If a stored deny or ask rule has a typo, adds a rule for all that it may have meant. That rule denies
 * even for `ask`, since an ask rule would open those hosts. */
static int add_widened(Policy *policy, const Source *source, Error *err) {
    _cleanup_(rule_freep) Rule *rule = NULL;
    _buf_ Buf text = {};
    TRY(parse(source, &rule, err));
    if (!typo_widen_rule(source->item, source->member, rule))
        return 0;
    rule_write(&text, source->item);
    buf_append(&text, STR(" (mistyped, so taken in its widest sense)"));
    free(rule->text);
    rule->text = str_dup(buf_str(&text));
    rule->action = ACTION_DENY;
    rule->is_tightened = true;
    rule->inspection = INSPECT_UNSAID;
    return insert(policy, TAKE(rule), err);
}

static int add(Policy *policy, const Source *source, Error *err) {
    Rule *rule;
    TRY(parse(source, &rule, err));
    TRY(insert(policy, rule, err));
    return source->is_stored && source->action != ACTION_ALLOW ? add_widened(policy, source, err) : 0;
}

/* The groups that allow only downloads: GET, HEAD, and a POST to one of a few paths. */
typedef struct {
    const char *name;
    const char *posts[4];
} DownloadGroup;

static const DownloadGroup download_groups[] = {
    /* npm, Yarn and pnpm POST the names of packages to be audited, below a registry's URL, which may have a
     * path. */
    {PACKAGES_GROUP,
     {"/**/-/npm/v1/security/advisories/bulk", "/**/-/npm/v1/security/audits",
      "/**/-/npm/v1/security/audits/quick"}},
    /* A client that has signed in asks for its token by POST. */
    {REGISTRIES_GROUP, {"/token"}},
};

static const DownloadGroup *find_download_group(const char *name) {
    FOR_EACH(group, download_groups)
        if (streq(group->name, name))
            return group;
    return NULL;
}

static int add_downloads(Policy *policy, const Source *source, const DownloadGroup *group, Error *err) {
    Rule *reads, *posts;
    TRY(parse(source, &reads, err));
    reads->only_downloads = reads->paths.count == 0;
    reads->is_tightened = source->is_stored;
    reads->inspection = INSPECT_UNSAID;
    STRV_ADD(&reads->methods, "GET", "HEAD");
    TRY(insert(policy, reads, err));
    if (!reads->only_downloads)
        return 0;

    TRY(parse(source, &posts, err));
    posts->only_downloads = true;
    posts->is_tightened = source->is_stored;
    posts->inspection = INSPECT_UNSAID;
    STRV_ADD(&posts->methods, "POST");
    strv_extend(&posts->paths, group->posts);
    return insert(policy, posts, err);
}

static const char *rule_key(Action action, const json_t *item, Buf *out) {
    buf_append(out, str_from(action_names[action]));
    json_append(out, item);
    return buf_cstr(out);
}

int policy_add_rule(Policy *policy, Action action, const json_t *item, const json_t *groups, Error *err) {
    _buf_ Buf key = {};
    bool is_stored =
        policy->is_stored ||
        (policy->stored_rules && json_object_get(policy->stored_rules, rule_key(action, item, &key)));
    Str name = str_from(rule_hosts(item));
    if (!str_strip_prefix(&name, STR(GROUP_PREFIX)))
        return add(policy, &(Source){action, item, is_stored}, err);

    _cleanup_(rule_freep) Rule *checked = NULL;
    TRY(parse(&(Source){action, item, is_stored, "*"}, &checked, err));
    bool names_requests =
        checked->methods.count > 0 || checked->repositories.count > 0 || rule_needs_sign_in(checked);
    const DownloadGroup *downloads =
        action == ACTION_ALLOW && !names_requests ? find_download_group(name.ptr) : NULL;
    if (downloads && forbids_inspection(checked) && !is_stored)
        return fail(err, -EINVAL,
                    "group:%s allows only downloads, so its requests must be inspected; remove "
                    "`inspect`, or name the hosts themselves",
                    downloads->name);
    if (!groups)
        return 0;

    json_t *members = json_object_get(groups, name.ptr);
    if (!members)
        return fail(err, -EINVAL,
                    "there is no group \"%.*s\"; the operator lists them under egress.groups in config.yaml",
                    STR_ARG(name));
    policy->groups = policy->groups ?: json_object();
    json_object_set(policy->groups, name.ptr, members);
    for (size_t i = 0; i < json_array_size(members); i++) {
        const Source source = {action, item, is_stored, json_string_value(json_array_get(members, i)) ?: ""};
        if ((downloads ? add_downloads(policy, &source, downloads, err) : add(policy, &source, err)) < 0)
            return fail_context(err, -EINVAL, "in the group %.*s", STR_ARG(name));
    }
    return 0;
}

int secret_or_profile_name_check(const char *name, Error *err) {
    if (!str_is_word(str_from(name), "-_") || strlen(name) > SECRET_MAX_NAME)
        return fail(
            err, -EINVAL,
            "\"%.200s\" cannot name a secret or a profile; use up to %d letters, digits and underscores",
            name, SECRET_MAX_NAME);
    return 0;
}

int policy_add_secret(Policy *policy, const char *name, Error *err) {
    TRY(secret_or_profile_name_check(name, err));
    if (strv_contains(&policy->secrets, name))
        return 0;
    if (policy->secrets.count == POLICY_MAX_SECRETS)
        return fail(err, -EINVAL, "there are more than %d secrets; give fewer", POLICY_MAX_SECRETS);
    STRV_ADD(&policy->secrets, name);
    return 0;
}

int policy_set_budget(Policy *policy, const char *name, const json_t *value, Error *err) {
    for (BudgetItem item = 0; item < BUDGET_COUNT; item++) {
        if (!streq(name, budget_names[item]))
            continue;
        policy->budget[item].is_set = true;
        policy->budget[item].limit = (uint64_t)json_integer_value(value);
        if (json_is_string(value) && item != BUDGET_REQUESTS)
            return parse_size(str_from(json_string_value(value)), &policy->budget[item].limit, err);
        if (!json_is_integer(value) || json_integer_value(value) < 0)
            return fail(err, -EINVAL, "the budget's \"%s\" is not a whole number; write it like 5000", name);
        return 0;
    }
    return fail(err, -EINVAL, "\"%.100s\" is not a key of a budget; use requests, upload, download", name);
}

static int check_keys(json_t *document, Error *err) {
    static const char *const known[] = {"allow", "ask", "deny", "secrets", "budget", "volumes"};
    const char *key;
    json_t *value;
    json_object_foreach(document, key, value) {
        bool is_known = false;
        FOR_EACH(each, known)
            is_known |= streq(*each, key);
        if (!is_known)
            return fail(err, -EINVAL,
                        "\"%.100s\" is not a key of a policy; use allow, ask, deny, secrets, budget", key);
    }
    return 0;
}

static int fill(Policy *policy, json_t *document, const json_t *groups, Error *err) {
    json_t *lists[ACTION_COUNT] = {}, *secrets = NULL, *budget = NULL, *volumes = NULL, *value;
    if (!document)
        return 0;
    TRY(check_keys(document, err));
    TRY(json_extract(document, err, "{s?o, s?o, s?o, s?o, s?o, s?o !}", "allow", &lists[ACTION_ALLOW], "ask",
                     &lists[ACTION_ASK], "deny", &lists[ACTION_DENY], "secrets", &secrets, "budget", &budget,
                     "volumes", &volumes));
    TRY(volume_list_check(volumes, err));
    for (Action action = 0; action < ACTION_COUNT; action++) {
        if (lists[action] && !json_is_array(lists[action]))
            return fail(err, -EINVAL, "\"%s\" must be a list of rules", action_names[action]);
        for (size_t i = 0; i < json_array_size(lists[action]); i++)
            if (policy_add_rule(policy, action, json_array_get(lists[action], i), groups, err) < 0)
                return fail_context(err, -EINVAL, "%s rule %zu", action_names[action], i + 1);
    }

    _strv_ Strv names = {};
    TRY(json_to_strv(secrets, "secrets", POLICY_MAX_RULES, &names, err));
    for (size_t i = 0; i < names.count; i++)
        TRY(policy_add_secret(policy, names.items[i], err));

    const char *name;
    if (budget && !json_is_object(budget))
        return fail(err, -EINVAL, "\"budget\" must be an object; write it like {\"requests\": 5000}");
    json_object_foreach(budget, name, value)
        TRY(policy_set_budget(policy, name, value, err));
    return 0;
}

static int hand_over(Policy *policy, Policy *ret) {
    *ret = *policy;
    *policy = (Policy){};
    return 0;
}

int policy_from_json(const json_t *document, const json_t *groups, Policy *ret, Error *err) {
    _policy_ Policy policy = {};
    TRY(fill(&policy, (json_t *)document, groups, err));
    TRY(policy_check_conflicts(&policy, &(size_t){0}, err));
    return hand_over(&policy, ret);
}

static int fill_from_effective(Policy *policy, const json_t *effective, Error *err) {
    json_auto_t *groups = json_incref(json_object_get(effective, "groups")) ?: json_object();
    json_t *key_policy = json_object_get(effective, "ceiling");
    TRY(fill(policy, json_object_get(effective, "policy"), groups, err));
    if (!key_policy)
        return 0;
    policy->key_policy = NEW(Policy);
    policy->key_policy->is_stored = true;
    return fill(policy->key_policy, key_policy, groups, err);
}

int policy_load_stored(const json_t *effective, Policy *ret, Error *err) {
    _policy_ Policy policy = {.is_stored = true};
    TRY(fill_from_effective(&policy, effective, err));
    return hand_over(&policy, ret);
}

static void note_stored_rules(Policy *policy, const json_t *document) {
    for (Action action = 0; action < ACTION_COUNT; action++) {
        const json_t *list = json_object_get(document, action_names[action]);
        for (size_t i = 0; i < json_array_size(list); i++) {
            _buf_ Buf key = {};
            policy->stored_rules = policy->stored_rules ?: json_object();
            json_object_set_new(policy->stored_rules, rule_key(action, json_array_get(list, i), &key),
                                json_null());
        }
    }
}

int policy_load_new(const json_t *effective, const json_t *earlier, Policy *ret, Error *err) {
    _policy_ Policy policy = {};
    note_stored_rules(&policy, json_object_get(effective, "ceiling"));
    note_stored_rules(&policy, earlier);
    TRY(fill_from_effective(&policy, effective, err));
    if (policy.key_policy)
        TRY(policy_check_within(&policy, policy.key_policy, err));
    TRY(policy_check_conflicts(&policy, &(size_t){0}, err));
    return hand_over(&policy, ret);
}

uint64_t policy_budget(const Policy *policy, BudgetItem item) {
    uint64_t limit = UINT64_MAX;
    for (; policy; policy = policy->key_policy)
        if (policy->budget[item].is_set)
            limit = MIN(limit, policy->budget[item].limit);
    return limit;
}

int policy_check_within(const Policy *policy, const Policy *key_policy, Error *err) {
    const Rule *uncovered = overlap_find_uncovered(rules_of(policy), rules_of(key_policy));
    if (uncovered)
        return fail(err, -EACCES,
                    "this key's policy does not cover the rule \"%.300s\"; ask an admin for one that does",
                    uncovered->text);
    for (size_t i = 0; i < policy->secrets.count; i++)
        if (!strv_contains(&key_policy->secrets, policy->secrets.items[i]))
            return fail(err, -EACCES,
                        "this key's policy does not name the secret %s; ask an admin for one that does",
                        policy->secrets.items[i]);
    return 0;
}

void policy_free(Policy *policy) {
    for (size_t i = 0; i < policy->n_rules; i++)
        rule_free(policy->rules[i]);
    free(policy->rules);
    json_decref(policy->index);
    json_decref(policy->stored_rules);
    json_decref(policy->groups);
    strv_free(&policy->secrets);
    if (policy->key_policy)
        policy_free(policy->key_policy);
    free(policy->key_policy);
    *policy = (Policy){};
}
