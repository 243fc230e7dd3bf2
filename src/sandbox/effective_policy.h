/* A sandbox's effective policy: the policy that was set, together with everything else that its verdicts
 * depend on, as all of it was at that moment. A later change to a key or to config.yaml does not affect it.
 *
 * It is immutable and reference-counted. A change of policy makes a new one, so two pointers are equal
 * exactly if the policy has not been replaced in between. The server only stores the rules and passes them
 * on; the gateway and the dialer compile them. */
#pragma once

#include "base/json.h"
#include "config/config.h"
#include "policy/policy.h"

typedef struct {
    json_t *document;   /* the policy as its author wrote it, which is what the API shows */
    json_t *key_policy; /* the policy of the agent's key that set it, which must agree; NULL if none */
    json_t *groups;     /* the members of each host group that either of those names */
    json_t *env;        /* variables for every command, such as the placeholders of the secrets */
    Strv secrets;       /* the names of the secrets in `document` */

    json_t *extensions; /* stored members that have no field above */
    unsigned references;
} EffectivePolicy;

typedef struct {
    const char *tenant;
    json_t *document;   /* NULL for the policy that allows nothing */
    json_t *key_policy; /* may be NULL */

    /* The one that is being replaced, or NULL. Its groups and secrets are accepted even if they are gone. */
    const EffectivePolicy *previous;

    json_t *warnings; /* an array, which gets a line for each likely mistake */

    /* On a node of a fleet, maps the name of each secret that exists to its description. Otherwise NULL. */
    const json_t *secrets;
} PolicyRequest;

/* Checks a new policy, and looks up its groups and its secrets. Yields. */
int effective_policy_resolve(const Config *config, const PolicyRequest *request, EffectivePolicy **ret,
                             Error *err);

/* The form that is stored, and sent to the gateway and the dialer. NULL is read as the policy that allows
 * nothing. The object that is returned is new, so the caller may add members to it. */
EffectivePolicy *effective_policy_from_json(json_t *json);
json_t *effective_policy_to_json(const EffectivePolicy *policy);

/* Both accept NULL. */
EffectivePolicy *effective_policy_ref(EffectivePolicy *policy);
void effective_policy_unref(EffectivePolicy *policy);
DEFINE_CLEANUP(EffectivePolicy *, effective_policy_unref)
#define _effective_policy_ _cleanup_(effective_policy_unrefp)
