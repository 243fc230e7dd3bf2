#include "api/page.h"
#include "api/v1/v1.h"
#include "policy/secret.h"
#include "sandbox/peers.h"

/* Consumes `more`, which may be NULL. */
static int ask_vault(const char *call, const char *tenant, const char *name, json_t *more, json_t **ret,
                     Error *err) {
    _message_ Message request = {.body = json_pack("{ss, ss*}", "tenant", tenant, "name", name)}, reply = {};
    if (more)
        json_object_update_new(request.body, more);
    TRY(vault_call(call, &request, &reply, err));
    if (ret)
        *ret = TAKE(reply.body);
    return 0;
}

int v1_set_secret(Request *request, Error *err) {
    const char *value;
    json_t *destinations, *description;
    TRY(json_extract(request->json, err, "{ss, so !}", "value", &value, "to", &destinations));
    TRY(ask_vault("secret.set", request->caller.tenant, request->parameters.items[0],
                  json_incref(request->json), &description, err));
    return respond(request, 200, description);
}

int v1_list_secrets(Request *request, Error *err) {
    json_auto_t *reply = NULL;
    TRY(ask_vault("secret.list", request->caller.tenant, NULL, NULL, &reply, err));
    size_t i;
    json_t *secret, *usable = json_array();
    json_array_foreach(json_object_get(reply, "secrets"), i, secret) {
        json_auto_t *policy = json_pack("{s[s]}", "secrets", json_text(secret, "name"));
        if (caller_check_policy(&request->caller, policy, NULL) == 0)
            json_array_append(usable, secret);
    }
    return respond_page(request, "secrets", usable, "name", "", err);
}

int v1_remove_secret(Request *request, Error *err) {
    return ask_vault("secret.remove", request->caller.tenant, request->parameters.items[0], NULL, NULL, err);
}

/* Whether some host is both a destination and allowed. */
static bool is_reachable(const Policy *policy, const Destination *destination) {
    const HostPattern *pattern = &destination->pattern;
    Host sample = pattern->host;
    if (pattern->kind == PATTERN_RANGE)
        STR_COPY(sample.name, str_from(address_format(&pattern->range.base).text));
    if (pattern->kind == PATTERN_SUBDOMAINS)
        snprintf(sample.name, sizeof(sample.name), "*.%.251s", pattern->host.name);
    if (policy_judge(policy, &sample, destination->port).rule)
        return true;
    for (size_t i = 0; i < policy->n_allow; i++) {
        const Host *named = &policy->allow[i].pattern.host;
        if (pattern_matches(pattern, named) && policy_judge(policy, named, destination->port).rule)
            return true;
    }
    return false;
}

static void warn_if_unusable(const Policy *policy, const json_t *secret, json_t *warnings) {
    size_t i;
    const json_t *text, *destinations = json_object_get(secret, "to");
    Destination destination;
    json_array_foreach(destinations, i, text)
        if (destination_parse(str_from(json_string_value(text)), &destination, NULL) == 0 &&
            is_reachable(policy, &destination))
            return;

    const char *first = json_string_value(json_array_get(destinations, 0));
    json_array_append_new(warnings,
                          json_sprintf("no rule allows a destination of the secret %s, and a secret opens no "
                                       "route; add --allow %.*s",
                                       json_text(secret, "name"), (int)strcspn(first, "/="), first));
}

int v1_check_secrets(const SandboxSpec *spec, json_t *warnings, Error *err) {
    _policy_ Policy policy = {};
    TRY(policy_from_json(spec->policy, &policy, err));
    for (size_t i = 0; i < policy.secrets.count; i++) {
        json_auto_t *secret = NULL;
        TRY(ask_vault("secret.describe", spec->tenant, policy.secrets.items[i], NULL, &secret, err));
        warn_if_unusable(&policy, secret, warnings);
    }
    return 0;
}
