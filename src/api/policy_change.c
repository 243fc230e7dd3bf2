#include "api/policy_change.h"

#include "config/public_suffix_file.h"
#include "sandbox/terms.h"

/* A copy that allows `rule` too. NULL stays NULL. */
static json_t *with_rule(const json_t *policy, json_t *rule) {
    json_t *copy = json_deep_copy(policy);
    json_object_update_missing_new(copy, json_pack("{s[]}", "allow"));
    json_t *rules = json_object_get(copy, "allow");
    for (size_t i = 0; i < json_array_size(rules); i++)
        if (json_equal(json_array_get(rules, i), rule))
            return copy;
    json_array_append(rules, rule);
    return copy;
}

/* On its own, since once it is in the ceiling it would pass for a rule that was stored. */
static int check_rule(const json_t *rule, Error *err) {
    _policy_ Policy alone = {};
    suffix_file_refresh();
    return policy_add_rule(&alone, ACTION_ALLOW, rule, NULL, err);
}

int policy_change(const Caller *caller, Sandbox *sandbox, json_t *whole, json_t *rule, json_t **ret,
                  Error *err) {
    TRY(rule ? check_rule(rule, err) : 0);
    for (;;) {
        json_auto_t *earlier = json_incref(spec_terms(&sandbox->spec)), *warnings = json_array(),
                    *terms = NULL;
        json_auto_t *policy = rule ? with_rule(json_object_get(earlier, "policy"), rule) : json_incref(whole);
        json_auto_t *key_policy = caller_key_policy(caller)
                                      ?: rule ? with_rule(json_object_get(earlier, "ceiling"), rule)
                                              : NULL;
        TRY(terms_make(sandbox->node,
                       &(TermsRequest){sandbox->spec.tenant, policy, key_policy, earlier, warnings}, &terms,
                       err));
        TRY(sandbox_await_start(sandbox, err));
        if (!TRY(terms_replace(sandbox, earlier, terms, caller_name(caller), err)))
            continue; /* someone else's change came first */
        *ret = json_pack("{sO, sO}", "policy", policy, "warnings", warnings);
        return 0;
    }
}
