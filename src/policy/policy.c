#include "policy/policy.h"

#include "base/alloc.h"
#include "base/units.h"
#include "policy/secret.h"

const char *const budget_names[] = {"requests", "upload", "download"};

const Rule *policy_find(const Policy *policy, const HostPattern *pattern) {
    const json_t *number = json_object_get(policy->index, pattern_format(pattern).text);
    return number ? policy->rules[json_integer_value(number)] : NULL;
}

static bool wants_inspection(const Rule *rule) {
    return rule_is_narrowed(rule) || rule->inspection == INSPECT_YES;
}

/* Whether `unread` would keep `other` from ever being applied. Among allow rules the more specific wins. */
static bool blinds(const Rule *unread, const Rule *other) {
    if (unread->inspection != INSPECT_NO || !wants_inspection(other) || !rules_share_a_port(unread, other))
        return false;
    bool covers = pattern_covers(&unread->pattern, &other->pattern),
         is_covered = pattern_covers(&other->pattern, &unread->pattern);
    return other->action == ACTION_ALLOW ? covers && is_covered : covers || is_covered;
}

static int check_against_earlier(const Policy *policy, const Rule *rule, Error *err) {
    for (size_t i = 0; i < policy->n_rules && (rule->inspection || rule_is_narrowed(rule)); i++)
        if (blinds(rule, policy->rules[i]) || blinds(policy->rules[i], rule))
            return fail(err, -EINVAL,
                        "the rules %.250s and %.250s clash, as one needs the requests read and the other "
                        "forbids that; remove one",
                        policy->rules[i]->text, rule->text);

    for (const Rule *other = policy_find(policy, &rule->pattern); other && rule->action == ACTION_ALLOW;
         other = other->next)
        if (other->action == ACTION_ALLOW && rules_share_a_port(rule, other) &&
            rule_is_narrowed(rule) != rule_is_narrowed(other))
            return fail(err, -EINVAL,
                        "the rule %.250s allows all of %s, which undoes the rule %.250s; remove one",
                        (rule_is_narrowed(rule) ? other : rule)->text, pattern_format(&rule->pattern).text,
                        (rule_is_narrowed(rule) ? rule : other)->text);
    return 0;
}

static int add(Policy *policy, Action action, const json_t *item, const char *hosts, Error *err) {
    _cleanup_(rule_freep) Rule *rule = NULL;
    if (policy->n_rules == POLICY_MAX_RULES)
        return fail(err, -EINVAL, "there are more than %d rules; give fewer", POLICY_MAX_RULES);
    TRY(rule_parse(item, hosts, action, &rule, err));
    TRY(check_against_earlier(policy, rule, err));

    rule->next = policy_find(policy, &rule->pattern);
    policy->index = policy->index ?: json_object();
    json_object_set_new(policy->index, pattern_format(&rule->pattern).text,
                        json_integer((json_int_t)policy->n_rules));
    if (rule->pattern.kind == PATTERN_RANGE && address_is_ipv4(&rule->pattern.range.base))
        policy->range_lengths |= UINT64_C(1) << (rule->pattern.range.bits - 96);
    *APPEND(policy->rules, policy->n_rules) = TAKE(rule);
    return 0;
}

int policy_add_rule(Policy *policy, Action action, const json_t *item, const json_t *groups, Error *err) {
    Str name = str_from(rule_hosts(item));
    if (!str_strip_prefix(&name, STR(GROUP_PREFIX)))
        return add(policy, action, item, NULL, err);

    _cleanup_(rule_freep) Rule *checked = NULL;
    json_t *members = json_object_get(groups, name.ptr);
    TRY(rule_parse(item, "*", action, &checked, err));
    if (!groups)
        return 0;
    if (!members)
        return fail(err, -EINVAL,
                    "there is no group \"%.*s\"; the operator lists them under egress.groups in config.yaml",
                    STR_ARG(name));
    policy->groups = policy->groups ?: json_object();
    json_object_set(policy->groups, name.ptr, members);
    for (size_t i = 0; i < json_array_size(members); i++)
        TRY(add(policy, action, item, json_string_value(json_array_get(members, i)) ?: "", err));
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

static int fill(Policy *policy, json_t *document, const json_t *groups, Error *err) {
    json_t *lists[ACTION_COUNT] = {}, *secrets = NULL, *budget = NULL, *value;
    TRY(json_extract(document, err, "{s?o, s?o, s?o, s?o, s?o !}", "allow", &lists[ACTION_ALLOW], "ask",
                     &lists[ACTION_ASK], "deny", &lists[ACTION_DENY], "secrets", &secrets, "budget",
                     &budget));
    for (Action action = 0; action < ACTION_COUNT; action++) {
        if (lists[action] && !json_is_array(lists[action]))
            return fail(err, -EINVAL, "\"%s\" must be a list of rules", action_names[action]);
        for (size_t i = 0; i < json_array_size(lists[action]); i++)
            TRY(policy_add_rule(policy, action, json_array_get(lists[action], i), groups, err));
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
    if (document)
        TRY(fill(&policy, (json_t *)document, groups, err));
    return hand_over(&policy, ret);
}

int policy_from_terms(const json_t *terms, Policy *ret, Error *err) {
    _policy_ Policy policy = {};
    json_auto_t *groups = json_incref(json_object_get(terms, "groups")) ?: json_object();
    const json_t *ceiling = json_object_get(terms, "ceiling");
    TRY(policy_from_json(json_object_get(terms, "policy"), groups, &policy, err));
    if (ceiling) {
        policy.ceiling = NEW(Policy);
        TRY(policy_from_json(ceiling, groups, policy.ceiling, err));
    }
    return hand_over(&policy, ret);
}

uint64_t policy_budget(const Policy *policy, BudgetItem item) {
    uint64_t limit = UINT64_MAX;
    for (; policy; policy = policy->ceiling)
        if (policy->budget[item].is_set)
            limit = MIN(limit, policy->budget[item].limit);
    return limit;
}

static bool opens(const Policy *ceiling, const HostPattern *pattern, uint16_t port) {
    for (size_t i = 0; i < ceiling->n_rules; i++) {
        const Rule *rule = ceiling->rules[i];
        if (rule->action != ACTION_DENY && rule_has_port(rule, port) &&
            pattern_covers(&rule->pattern, pattern))
            return true;
    }
    return false;
}

int policy_check_within(const Policy *policy, const Policy *ceiling, Error *err) {
    for (size_t i = 0; i < policy->n_rules; i++) {
        const Rule *rule = policy->rules[i];
        if (rule->action != ACTION_DENY &&
            (rule->ports == PORTS_WEB
                 ? !opens(ceiling, &rule->pattern, 80) || !opens(ceiling, &rule->pattern, 443)
                 : !opens(ceiling, &rule->pattern, rule->port)))
            return fail(
                err, -EACCES,
                "this key's policy does not cover the rule \"%.300s\"; ask an admin for one that does",
                rule->text);
    }
    for (size_t i = 0; i < policy->secrets.count; i++)
        if (!strv_contains(&ceiling->secrets, policy->secrets.items[i]))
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
    json_decref(policy->groups);
    strv_free(&policy->secrets);
    if (policy->ceiling)
        policy_free(policy->ceiling);
    free(policy->ceiling);
    *policy = (Policy){};
}
