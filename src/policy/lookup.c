#include "policy/lookup.h"

#include "policy/verdict.h"

enum {
    MAX_SERVICE_NAME = 15, /* RFC 6335 §5.1 */
    MAX_PORTS_TRIED = 32,  /* each costs a verdict; a name that passes on none of these is refused */
    ALL_PORTS = 0,         /* see rule_has_port() */
};

const char *record_type_name(uint64_t type) {
    return type == RECORD_MX ? "MX" : type == RECORD_TXT ? "TXT" : type == RECORD_SRV ? "SRV" : NULL;
}

/* The HOST of _SERVICE._PROTOCOL.HOST (RFC 2782), or else the name itself. Only one short label is left for
 * the guest to choose, and it lies below "_tcp" or "_udp", which no stranger can register under HOST. */
static Host host_of_service(const Host *name) {
    Str service, protocol, rest;
    Host host;
    str_cut(str_from(name->name), '.', &service, &rest);
    str_cut(rest, '.', &protocol, &rest);
    bool is_service = str_strip_prefix(&service, STR("_")) && str_is_word(service, "-") &&
                      service.len <= MAX_SERVICE_NAME &&
                      (str_equal(protocol, STR("_tcp")) || str_equal(protocol, STR("_udp")));
    return is_service && host_parse(rest, &host, NULL) == 0 ? host : *name;
}

/* Only the host's own network can answer for these. Its addresses are closed, so "*" does not open its
 * records either. */
static bool is_private_name(const Host *host) {
    static const char *const suffixes[] = {".arpa",        ".consul",    ".corp",    ".home",
                                           ".internal",    ".intranet",  ".lan",     ".local",
                                           ".localdomain", ".localhost", ".private", ".svc"};
    FOR_EACH(suffix, suffixes)
        if (str_strip_suffix(&(Str){host->name, strlen(host->name)}, str_from(*suffix)))
            return true;
    return !strchr(host->name, '.');
}

typedef struct {
    const Host *name; /* as it would be sent */
    Host host;        /* the same, without the labels of a service */
} Lookup;

static bool rule_opens(const Rule *rule, const Lookup *lookup) {
    if (rule->action != ACTION_ALLOW || rule->pattern.kind == PATTERN_RANGE)
        return false;
    if (rule->pattern.kind == PATTERN_ANY)
        return !is_private_name(&lookup->host);
    return pattern_matches(&rule->pattern, lookup->name) || pattern_matches(&rule->pattern, &lookup->host);
}

/* Judges one policy, without its key's. An ask rule with conditions lets a connection as far as the gateway,
 * so a verdict alone is not enough: an allow rule must match too. */
static bool passes_on_port(Policy policy, const Lookup *lookup, uint16_t port) {
    policy.key_policy = NULL;
    Verdict on_name = policy_judge_connection(&policy, lookup->name, port),
            on_host = policy_judge_connection(&policy, &lookup->host, port);
    if ((on_name.rule && on_name.action != ACTION_ALLOW) || (on_host.rule && on_host.action != ACTION_ALLOW))
        return false;
    if (on_name.action != ACTION_ALLOW && on_host.action != ACTION_ALLOW)
        return false;
    FOR_EACH_OF(rule, policy.rules, policy.n_rules)
        if (rule_has_port(*rule, port) && rule_opens(*rule, lookup))
            return true;
    return false;
}

static bool passes_all_policies(const Policy *policy, const Lookup *lookup, uint16_t port) {
    for (; policy; policy = policy->key_policy)
        if (!passes_on_port(*policy, lookup, port))
            return false;
    return true;
}

/* A lookup has no port, so this tries the ports that the matching rules name. */
static const Rule *find_allowing_rule(const Policy *policy, const Lookup *lookup) {
    size_t tried = 0;
    FOR_EACH_OF(each, policy->rules, policy->n_rules) {
        const Rule *rule = *each;
        if (!rule_opens(rule, lookup))
            continue;
        const uint16_t ports[] = {rule->ports == PORTS_ONE ? rule->port : ALL_PORTS, 443, 80};
        FOR_EACH(port, ports) {
            if (!rule_has_port(rule, *port))
                continue;
            if (++tried > MAX_PORTS_TRIED)
                return NULL;
            if (passes_all_policies(policy, lookup, *port))
                return rule;
        }
    }
    return NULL;
}

int policy_check_lookup(const Policy *policy, const Host *name, RecordType type, const Rule **ret,
                        Error *err) {
    const Lookup lookup = {name, type == RECORD_SRV ? host_of_service(name) : *name};
    const Rule *rule =
        host_is_address(&lookup.host, &(Address){}) ? NULL : find_allowing_rule(policy, &lookup);
    if (!rule)
        return fail(err, -EACCES,
                    "the policy does not allow %s, so its %s records were not looked up; allow that host on "
                    "any one port",
                    lookup.host.name, record_type_name(type));
    *ret = rule;
    return 0;
}
