#include "policy/policy.h"

#include "base/alloc.h"
#include "policy/secret.h"

static bool is_web_port(uint16_t port) {
    return port == 80 || port == 443;
}

static int parse_rule(Str text, Rule *rule, Error *err) {
    Str host, port;
    bool has_port = str_cut(text, ':', &host, &port);
    if (str_strip_prefix(&port, STR("//")))
        return fail(err, -EINVAL, "a rule names a host, not a URL");

    rule->ports = !has_port ? PORTS_WEB : str_equal(port, STR("*")) ? PORTS_ANY : PORTS_ONE;
    if (rule->ports == PORTS_ONE)
        TRY(port_parse(port, &rule->port, err));
    return pattern_parse(host, &rule->pattern, err);
}

static int add_rule(Policy *policy, const char *text, Error *err) {
    Rule rule = {};
    Error why;
    if (parse_rule(str_from(text), &rule, &why) < 0)
        return fail(err, -EINVAL, "the rule \"%.300s\" is malformed: %s; write HOST, HOST:PORT or *.DOMAIN",
                    text, why.message);
    rule.text = xstrdup(text);
    *APPEND(policy->allow, policy->n_allow) = rule;
    return 0;
}

int policy_from_json(const json_t *document, Policy *ret, Error *err) {
    json_t *allow = NULL, *secrets = NULL;
    if (document)
        TRY(json_extract((json_t *)document, err, "{s?o, s?o !}", "allow", &allow, "secrets", &secrets));

    _strv_ Strv rules = {}, names = {};
    TRY(json_to_strv(allow, "allow", POLICY_MAX_RULES, &rules, err));
    TRY(json_to_strv(secrets, "secrets", POLICY_MAX_SECRETS, &names, err));

    _policy_ Policy policy = {};
    for (size_t i = 0; i < rules.count; i++)
        TRY(add_rule(&policy, rules.items[i], err));
    for (size_t i = 0; i < names.count; i++) {
        TRY(secret_name_check(names.items[i], err));
        if (!strv_contains(&policy.secrets, names.items[i]))
            STRV_ADD(&policy.secrets, names.items[i]);
    }
    *ret = policy;
    policy = (Policy){};
    return 0;
}

/* Port 0 stands for every port. */
static bool rule_has_port(const Rule *rule, uint16_t port) {
    return rule->ports == PORTS_ANY || (rule->ports == PORTS_ONE ? port == rule->port : is_web_port(port));
}

static bool rule_matches(const Rule *rule, const Host *host, uint16_t port) {
    return rule_has_port(rule, port) && pattern_matches(&rule->pattern, host);
}

Verdict policy_judge(const Policy *policy, const Host *host, uint16_t port) {
    const Rule *best = NULL;
    for (size_t i = 0; i < policy->n_allow; i++) {
        const Rule *rule = &policy->allow[i];
        if (rule_matches(rule, host, port) &&
            (!best || pattern_specificity(&rule->pattern) > pattern_specificity(&best->pattern)))
            best = rule;
    }
    return (Verdict){.rule = best,
                     .inspect = best && best->pattern.kind != PATTERN_RANGE && is_web_port(port)};
}

static bool covers(const Policy *ceiling, const HostPattern *pattern, uint16_t port) {
    for (size_t i = 0; i < ceiling->n_allow; i++)
        if (rule_has_port(&ceiling->allow[i], port) && pattern_covers(&ceiling->allow[i].pattern, pattern))
            return true;
    return false;
}

int policy_check_within(const Policy *policy, const Policy *ceiling, Error *err) {
    for (size_t i = 0; i < policy->n_allow; i++) {
        const Rule *rule = &policy->allow[i];
        if (rule->ports == PORTS_WEB
                ? !covers(ceiling, &rule->pattern, 80) || !covers(ceiling, &rule->pattern, 443)
                : !covers(ceiling, &rule->pattern, rule->port))
            return fail(err, -EACCES,
                        "this key's policy does not cover the rule \"%s\"; ask an admin for one that does",
                        rule->text);
    }
    for (size_t i = 0; i < policy->secrets.count; i++)
        if (!strv_contains(&ceiling->secrets, policy->secrets.items[i]))
            return fail(err, -EACCES,
                        "this key's policy does not name the secret %s; ask an admin for one that does",
                        policy->secrets.items[i]);
    return 0;
}

int policy_explain_denial(const Host *host, uint16_t port, Error *err) {
    return fail(err, -EACCES, "no rule allows %s:%u; allow it with --allow %s:%u", host->name, port,
                host->name, port);
}

void policy_free(Policy *policy) {
    for (size_t i = 0; i < policy->n_allow; i++)
        free(policy->allow[i].text);
    free(policy->allow);
    strv_free(&policy->secrets);
    *policy = (Policy){};
}
