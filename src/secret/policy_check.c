#include "secret/policy_check.h"

#include "base/alloc.h"
#include "policy/verdict.h"
#include "secret/secret.h"

/* One verdict can take time linear in the rules, so the number of verdicts is capped. */
enum {
    MAX_ENDPOINTS = 64,
    MAX_REQUESTS = 32,
};

/* A host and port that both a rule and a destination name. */
typedef struct {
    Host host;
    uint16_t port;
    const Rule *rule;
    Protocol protocol;
} Endpoint;

static bool find_endpoint(const Rule *rule, const Destination *destination, Endpoint *ret) {
    if (rule->action == ACTION_DENY || !rule_has_port(rule, destination->port))
        return false;
    bool is_wider = pattern_covers(&rule->pattern, &destination->pattern);
    if (!is_wider && !pattern_covers(&destination->pattern, &rule->pattern))
        return false;
    *ret = (Endpoint){pattern_sample(is_wider ? &destination->pattern : &rule->pattern), destination->port,
                      rule, destination->protocol};
    return true;
}

/* A glob serves as a sample of the paths that it matches. */
static bool allows_writes(const Policy *policy, const Endpoint *endpoint, size_t *n_requests) {
    static const char *const methods[] = {"POST", "PUT", "PATCH", "DELETE"};
    const Rule *rule = endpoint->rule;
    if (rule->action != ACTION_ALLOW || rule->repositories.count || endpoint->protocol != PROTOCOL_HTTP)
        return false;
    FOR_EACH(method, methods) {
        if (rule->methods.count && !strv_contains(&rule->methods, *method))
            continue;
        for (size_t i = 0; i < MAX(rule->paths.count, 1) && *n_requests < MAX_REQUESTS; i++, ++*n_requests) {
            HttpHead request = {.method = str_from(*method),
                                .target = str_from(rule->paths.count ? rule->paths.items[i] : "/")};
            if (policy_judge(policy, &(PolicyQuery){&endpoint->host, endpoint->port, &request}).action ==
                ACTION_ALLOW)
                return true;
        }
    }
    return false;
}

static void warn_of_git_bypass(const Policy *policy, const Endpoint *endpoints, size_t count,
                               const char *name, json_t *warnings) {
    size_t n_requests = 0;
    for (const Endpoint *forge = endpoints; forge < endpoints + count; forge++) {
        for (const Endpoint *api = endpoints; forge->rule->repositories.count && api < endpoints + count;
             api++) {
            if (!hosts_have_same_owner(&forge->host, &api->host) || !allows_writes(policy, api, &n_requests))
                continue;
            json_array_append_new(
                warnings,
                json_sprintf(
                    "the secret %s also reaches %s for writing, which gets round the git rule for %s; "
                    "allow only `methods: [GET]` there, or put writes under `ask`",
                    name, api->host.name, forge->host.name));
            return;
        }
    }
}

static bool has_git_rule_for(const Policy *policy, const Host *host) {
    FOR_EACH_OF(rule, policy->rules, policy->n_rules)
        if ((*rule)->repositories.count && pattern_matches(&(*rule)->pattern, host))
            return true;
    return false;
}

static void warn_of_weak_conditions(const Policy *policy, const Endpoint *endpoint, const char *name,
                                    json_t *warnings) {
    const char *host = endpoint->host.name;
    if (endpoint->protocol == PROTOCOL_SSH && has_git_rule_for(policy, &endpoint->host) &&
        policy_judge(policy, &(PolicyQuery){&endpoint->host, endpoint->port,
                                            .operation = &(Operation){OPERATION_COMMAND, ""}})
                .action == ACTION_ALLOW)
        json_array_append_new(warnings,
                              json_sprintf("the secret %s may run any command on %s:%u, which gets round the "
                                           "git rule for that host; allow that port only with a git rule",
                                           name, host, endpoint->port));
    const Strv *databases = &endpoint->rule->databases;
    if (endpoint->protocol == PROTOCOL_MYSQL && databases->count > 0 && !strv_contains(databases, "*"))
        json_array_append_new(warnings,
                              json_sprintf("in MySQL a statement can name any database, whatever `databases` "
                                           "says; grant the user of %s only those on %s",
                                           name, host));
}

int secret_check_policy(const Policy *policy, const json_t *secret, json_t *warnings, Error *err) {
    Endpoint endpoints[MAX_ENDPOINTS];
    size_t count = 0, n_judged = 0;
    const char *name = json_text(secret, "name");
    _cleanup_(destinations_free) Destinations destinations = {};
    TRY(destinations_parse(json_object_get(secret, "to"), &destinations, err));
    for (size_t i = 0; i < policy->n_rules; i++) {
        for (size_t j = 0; j < destinations.count && n_judged < MAX_ENDPOINTS; j++) {
            Endpoint *endpoint = &endpoints[count];
            if (!find_endpoint(policy->rules[i], &destinations.items[j], endpoint))
                continue;
            n_judged++;
            Verdict verdict = policy_judge_connection(policy, &endpoint->host, endpoint->port);
            if (verdict.action == ACTION_DENY)
                continue;
            if (verdict.inspection == INSPECT_NO)
                return fail(err, -EINVAL,
                            "the secret %s goes to %s, where `inspect: false` keeps the gateway from setting "
                            "it; remove one or the other",
                            name, endpoint->host.name);
            count++;
        }
    }

    const char *first = json_string_value(json_array_get(json_object_get(secret, "to"), 0));
    const Destination *own = &destinations.items[0];
    _free_ char *hosts = own->protocol == PROTOCOL_HTTP
                             ? str_dup((Str){first, strcspn(first, "/=")})
                             : xasprintf("%s:%u", pattern_format(&own->pattern).text, own->port);
    if (count == 0 && n_judged < MAX_ENDPOINTS)
        json_array_append_new(warnings, json_sprintf("no rule allows a destination of the secret %s, and a "
                                                     "secret opens no route; add --allow %s",
                                                     name, hosts));
    for (size_t i = 0, before = json_array_size(warnings); i < count && json_array_size(warnings) == before;
         i++)
        warn_of_weak_conditions(policy, &endpoints[i], name, warnings);
    warn_of_git_bypass(policy, endpoints, count, name, warnings);
    return 0;
}
