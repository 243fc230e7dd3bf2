#include "secret/policy_check.h"

#include "base/alloc.h"
#include "policy/verdict.h"
#include "secret/secret.h"

/* A verdict may pass over every rule, so only so many are asked for. That keeps the cost linear. */
enum {
    MAX_PLACES = 64,
    MAX_REQUESTS = 32,
};

/* A host and port that both a rule and a destination name. */
typedef struct {
    Host host;
    uint16_t port;
    const Rule *rule;
} Place;

static bool find_place(const Rule *rule, const Destination *destination, Place *ret) {
    if (rule->action == ACTION_DENY || !rule_has_port(rule, destination->port))
        return false;
    bool is_wider = pattern_covers(&rule->pattern, &destination->pattern);
    if (!is_wider && !pattern_covers(&destination->pattern, &rule->pattern))
        return false;
    *ret =
        (Place){pattern_sample(is_wider ? &destination->pattern : &rule->pattern), destination->port, rule};
    return true;
}

/* A glob serves as a sample of the paths that it matches. */
static bool takes_writes(const Policy *policy, const Place *place, size_t *n_requests) {
    static const char *const methods[] = {"POST", "PUT", "PATCH", "DELETE"};
    const Rule *rule = place->rule;
    if (rule->action != ACTION_ALLOW || rule->repositories.count)
        return false;
    FOR_EACH(method, methods) {
        if (rule->methods.count && !strv_contains(&rule->methods, *method))
            continue;
        for (size_t i = 0; i < MAX(rule->paths.count, 1) && *n_requests < MAX_REQUESTS; i++, ++*n_requests) {
            HttpHead request = {.method = str_from(*method),
                                .target = str_from(rule->paths.count ? rule->paths.items[i] : "/")};
            if (policy_judge(policy, &(PolicyQuery){&place->host, place->port, &request}).action ==
                ACTION_ALLOW)
                return true;
        }
    }
    return false;
}

static void warn_of_way_round(const Policy *policy, const Place *places, size_t count, const char *name,
                              json_t *warnings) {
    size_t n_requests = 0;
    for (const Place *forge = places; forge < places + count; forge++) {
        for (const Place *api = places; forge->rule->repositories.count && api < places + count; api++) {
            if (!hosts_have_same_owner(&forge->host, &api->host) || !takes_writes(policy, api, &n_requests))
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

int secret_check_policy(const Policy *policy, const json_t *secret, json_t *warnings, Error *err) {
    Place places[MAX_PLACES];
    size_t count = 0, n_judged = 0;
    const char *name = json_text(secret, "name");
    _cleanup_(destinations_free) Destinations destinations = {};
    TRY(destinations_parse(json_object_get(secret, "to"), &destinations, err));
    for (size_t i = 0; i < policy->n_rules; i++) {
        for (size_t j = 0; j < destinations.count && n_judged < MAX_PLACES; j++) {
            Place *place = &places[count];
            if (!find_place(policy->rules[i], &destinations.items[j], place))
                continue;
            n_judged++;
            Verdict verdict = policy_judge_connection(policy, &place->host, place->port);
            if (verdict.action == ACTION_DENY)
                continue;
            if (verdict.inspection == INSPECT_NO)
                return fail(err, -EINVAL,
                            "the secret %s goes to %s, where `inspect: false` keeps the gateway from setting "
                            "it; remove one or the other",
                            name, place->host.name);
            count++;
        }
    }

    const char *first = json_string_value(json_array_get(json_object_get(secret, "to"), 0));
    if (count == 0 && n_judged < MAX_PLACES)
        json_array_append_new(warnings, json_sprintf("no rule allows a destination of the secret %s, and a "
                                                     "secret opens no route; add --allow %.*s",
                                                     name, (int)strcspn(first, "/="), first));
    warn_of_way_round(policy, places, count, name, warnings);
    return 0;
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
        MAX_LOOKED_AT = 64 /* which keeps the cost linear */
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
            warnings,
            json_sprintf("the rule %s also holds on %s, so all but a web server is refused there; give "
                         "it `inspect: false` to exempt it, or `inspect: true` if it is one",
                         guard->text, rule->text));
        return;
    }
}
