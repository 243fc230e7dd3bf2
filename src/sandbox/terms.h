/* Deprecated: use effective_policy.h and set_policy.h. */
#pragma once

#include "node/node.h"
#include "sandbox/set_policy.h"

typedef struct {
    const char *tenant;
    json_t *policy, *key_policy;
    const json_t *earlier;
    json_t *warnings;
} TermsRequest;

static inline int terms_make(const Node *node, const TermsRequest *request, json_t **ret, Error *err) {
    _effective_policy_ EffectivePolicy *previous = effective_policy_from_json((json_t *)request->earlier),
                                       *policy = NULL;
    TRY(effective_policy_resolve(node->config,
                                 &(PolicyRequest){request->tenant, request->policy, request->key_policy,
                                                  request->earlier ? previous : NULL, request->warnings},
                                 &policy, err));
    *ret = effective_policy_to_json(policy);
    return 0;
}

static inline int terms_replace(Sandbox *sandbox, json_t *earlier, json_t *terms, const char *by,
                                Error *err) {
    _effective_policy_ EffectivePolicy *previous = effective_policy_ref(sandbox->spec.policy),
                                       *policy = effective_policy_from_json(terms);
    return spec_terms(&sandbox->spec) == earlier ? sandbox_set_policy(sandbox, previous, policy, by, err) : 0;
}

static inline void terms_release(Node *node, const char *tenant, const json_t *policy) {
    _strv_ Strv names = {};
    json_to_strv(json_object_get(policy, "secrets"), "secrets", SIZE_MAX, &names, NULL);
    node_release_secrets(node, tenant, &names);
}
