#include "service/policy.h"

#include "config/public_suffix_file.h"
#include "policy/policy.h"
#include "sandbox/approvals.h"
#include "sandbox/set_policy.h"
#include "service/local/lookup.h"

int service_get_policy(const Caller *caller, const char *id, json_t **ret, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(lookup_sandbox(caller, MAY_READ, id, &sandbox, err));
    *ret = json_incref(sandbox->spec.policy->document);
    return 0;
}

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

/* Either one more rule or a whole policy. */
typedef struct {
    json_t *rule, *whole;
    bool keeps_limits;
    const Rule *parsed; /* that rule, unless it names a group */
} Change;

/* Returns 0, having changed nothing, if another change came first. */
static int try_change(const Caller *caller, Sandbox *sandbox, const Change *change, json_t **ret,
                      Error *err) {
    _effective_policy_ EffectivePolicy *previous = effective_policy_ref(sandbox->spec.policy), *policy = NULL;
    json_auto_t *document =
        change->rule ? with_rule(previous->document, change->rule) : json_incref(change->whole);
    json_auto_t *key_policy = caller_key_policy(caller), *warnings = json_array();
    if (!key_policy && change->rule)
        key_policy = with_rule(previous->key_policy, change->rule);
    else if (!key_policy && change->keeps_limits)
        key_policy = json_incref(previous->key_policy);

    const PolicyRequest request = {sandbox->spec.tenant, document, key_policy, previous, warnings,
                                   caller->secrets};
    TRY(effective_policy_resolve(caller_node(caller)->config, &request, &policy, err));
    TRY(sandbox_await_start(sandbox, err));
    if (!TRY(sandbox_set_policy(sandbox, previous, policy, caller_name(caller), err)))
        return 0;

    json_auto_t *stored = change->parsed ? effective_policy_to_json(policy) : NULL;
    _policy_ Policy in_force = {};
    if (stored && policy_load_stored(stored, &in_force, NULL) == 0)
        policy_warn_if_denied(&in_force, change->parsed, warnings);
    *ret = json_pack("{sO, sO}", "policy", document, "warnings", warnings);
    return 1;
}

/* A new rule is checked on its own. Once added to the key's policy it would be taken for a stored rule, and
 * those are checked less strictly. */
static int change_policy(const Caller *caller, const char *id, Change change, json_t **ret, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    _policy_ Policy alone = {};
    TRY(lookup_started_sandbox(caller, MAY_USE, id, &sandbox, err));
    if (change.rule) {
        suffix_file_refresh();
        TRY(policy_add_rule(&alone, ACTION_ALLOW, change.rule, NULL, err));
        change.parsed = alone.n_rules > 0 ? alone.rules[0] : NULL;
    }
    while (!TRY(try_change(caller, sandbox, &change, ret, err))) {
    }
    return 0;
}

int backend_set_policy(const Caller *caller, const char *id, json_t *policy, bool keeps_limits, json_t **ret,
                       Error *err) {
    return change_policy(caller, id, (Change){.whole = policy, keeps_limits}, ret, err);
}

int backend_allow_rule(const Caller *caller, const char *id, json_t *rule, json_t **ret, Error *err) {
    return change_policy(caller, id, (Change){rule}, ret, err);
}

static bool is_waiting_for(const Caller *caller, const Approval *approval) {
    return !approval->is_answered && caller_sees_sandbox(caller, approval->sandbox);
}

int service_list_approvals(const Caller *caller, const char *id, json_t **ret, Error *err) {
    _sandbox_ Sandbox *only = NULL;
    TRY(id ? lookup_sandbox(caller, MAY_READ, id, &only, err) : caller_require(caller, MAY_READ, NULL, err));
    *ret = json_array();
    const Approval *approval;
    LIST_FOREACH(approval, &caller_node(caller)->approvals, node_link)
        if ((!only || approval->sandbox == only) && is_waiting_for(caller, approval))
            json_array_append(*ret, approval->description);
    return 0;
}

static Approval *find_approval(const Caller *caller, const char *id) {
    Approval *approval;
    LIST_FOREACH(approval, &caller_node(caller)->approvals, node_link)
        if (streq(json_text(approval->description, "id"), id) && is_waiting_for(caller, approval))
            return approval;
    return NULL;
}

int service_decide_approval(const Caller *caller, const char *approval, ApprovalDecision decision,
                            Error *err) {
    TRY(caller_require(caller, MAY_APPROVE, NULL, err));
    Approval *found = find_approval(caller, approval);
    if (!found)
        return no_such_approval(approval, err);

    _sandbox_ Sandbox *sandbox = sandbox_ref(found->sandbox);
    if (decision.approves && !approval_is_open_to(sandbox, caller->key))
        return fail(err, -EACCES,
                    "the key that made a sandbox may not approve its requests, nor may a key that it made; "
                    "approve with another key, or on the server's socket");
    return approval_answer(sandbox, found,
                           (ApprovalAnswer){decision.approves, decision.for_task, caller_name(caller)}, err);
}

int service_withdraw_answer(const Caller *caller, const char *id, const char *approval, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(lookup_sandbox(caller, MAY_APPROVE, id, &sandbox, err));
    return approval_withdraw_answer(sandbox, approval, caller_name(caller), err);
}
