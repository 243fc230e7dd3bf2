#include "sandbox/effective_policy.h"

#include "base/alloc.h"
#include "config/host_groups.h"
#include "config/public_suffix_file.h"
#include "sandbox/host_calls.h"
#include "secret/policy_check.h"
#include "secret/secret.h"

enum {
    MAX_STORED = 2 * MIB
};

/* Moves a member out of `object`. */
static json_t *take_member(json_t *object, const char *key) {
    json_t *member = json_incref(json_object_get(object, key));
    json_object_del(object, key);
    return member;
}

EffectivePolicy *effective_policy_from_json(json_t *json) {
    EffectivePolicy *policy = NEW(EffectivePolicy);
    policy->references = 1;
    policy->extensions = json_is_object(json) ? json_copy(json) : json_object();
    policy->document = take_member(policy->extensions, "policy") ?: json_object();
    policy->key_policy = take_member(policy->extensions, "ceiling");
    policy->groups = take_member(policy->extensions, "groups") ?: json_object();
    policy->env = take_member(policy->extensions, "env") ?: json_object();

    size_t i;
    const json_t *name;
    json_array_foreach(json_object_get(policy->document, "secrets"), i, name)
        strv_add(&policy->secrets, json_str(name));
    return policy;
}

json_t *effective_policy_to_json(const EffectivePolicy *policy) {
    json_t *json = json_pack("{sO, sO*, sO, sO}", "policy", policy->document, "ceiling", policy->key_policy,
                             "groups", policy->groups, "env", policy->env);
    json_object_update_missing(json, policy->extensions);
    return json;
}

EffectivePolicy *effective_policy_ref(EffectivePolicy *policy) {
    if (policy)
        policy->references++;
    return policy;
}

void effective_policy_unref(EffectivePolicy *policy) {
    if (!policy || --policy->references > 0)
        return;
    json_decref(policy->document);
    json_decref(policy->key_policy);
    json_decref(policy->groups);
    json_decref(policy->env);
    json_decref(policy->extensions);
    strv_free(&policy->secrets);
    free(policy);
}

static void add_placeholders(const json_t *secret, json_t *env) {
    const char *name = json_text(secret, "name");
    json_auto_t *placeholder = json_sprintf(SECRET_PLACEHOLDER "%s", name);
    _cleanup_(destinations_free) Destinations destinations = {};
    json_object_set(env, name, placeholder);

    /* These never replace the variable of a secret that has the same name. */
    const Preset *preset;
    if (preset_find(json_text(secret, "for"), &preset, NULL) == 0)
        for (const char *const *variable = preset->variables; *variable; variable++)
            json_object_update_missing_new(env, json_pack("{sO}", *variable, placeholder));

    const Destination *aws = destinations_parse(json_object_get(secret, "to"), &destinations, NULL) == 0
                                 ? destinations_find_aws(&destinations)
                                 : NULL;
    if (aws)
        json_object_update_missing_new(env, json_pack("{sO, sO, ss, ss}", "AWS_ACCESS_KEY_ID", placeholder,
                                                      "AWS_SECRET_ACCESS_KEY", placeholder, "AWS_REGION",
                                                      aws->argument, "AWS_DEFAULT_REGION", aws->argument));
}

static int describe_secret(const PolicyRequest *request, const char *name, json_t **ret, Error *err) {
    if (!request->secrets)
        return vault_ask("secret.describe", request->tenant, name, NULL, ret, err);
    *ret = json_incref(json_object_get(request->secrets, name));
    return *ret ? 0 : no_such_secret(name, err);
}

/* Asks the vault about each secret, and adds its placeholders to `env`. */
static int resolve_secrets(const PolicyRequest *request, const Policy *rules, json_t *env, Error *err) {
    for (size_t i = 0; i < rules->secrets.count; i++) {
        const char *name = rules->secrets.items[i];
        json_t *former = request->previous ? json_object_get(request->previous->env, name) : NULL;
        json_auto_t *secret = NULL;
        int r = describe_secret(request, name, &secret, err);
        if (r == -ENOENT && former) {
            json_object_set(env, name, former);
            continue;
        }
        TRY(r);
        TRY(secret_check_policy(rules, secret, request->warnings, err));
        if (!streq(json_text(secret, "from"), "profile"))
            add_placeholders(secret, env);
    }
    return 0;
}

int effective_policy_resolve(const Config *config, const PolicyRequest *request, EffectivePolicy **ret,
                             Error *err) {
    const EffectivePolicy *previous = request->previous;
    if (json_dumpb(request->document, NULL, 0, JSON_COMPACT) > MAX_STORED)
        return fail(err, -E2BIG, "the policy takes more than 2 MiB; give fewer rules");

    json_auto_t *json =
        json_pack("{so, sO*, so, s{}}", "policy", json_incref(request->document) ?: json_object(), "ceiling",
                  request->key_policy, "groups", groups_load(config), "env");
    json_t *env = json_object_get(json, "env");
    _policy_ Policy rules = {};
    if (previous)
        json_object_update_missing(json_object_get(json, "groups"), previous->groups);
    suffix_file_refresh();
    TRY(policy_load_new(json, previous ? previous->document : NULL, &rules, err));
    TRY(resolve_secrets(request, &rules, env, err));
    policy_add_warnings(&rules, request->warnings);

    /* Only the groups that are used are kept. */
    json_t *used = json_object();
    for (const Policy *each = &rules; each; each = each->key_policy)
        json_object_update(used, each->groups);
    json_object_set_new(json, "groups", used);
    json_object_update_missing_new(env, groups_env(config, rules.groups));
    *ret = effective_policy_from_json(json);
    return 0;
}
