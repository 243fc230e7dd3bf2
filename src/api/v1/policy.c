/* A sandbox's policy, and the requests that wait for approval. */
#include "api/page.h"
#include "api/v1/v1.h"
#include "sandbox/approvals.h"
#include "sandbox/terms.h"

int v1_get_policy(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(request_sandbox(request, &sandbox, err));
    return respond(request, 200, json_incref(json_object_get(spec_terms(&sandbox->spec), "policy")));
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

/* With a `rule`, adds that; otherwise the body replaces the policy. An agent stays under its key's ceiling.
 * An admin's rule is let through the ceiling, and an admin's whole policy needs none. */
static int change_policy(Request *request, json_t *rule, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(request_started_sandbox(request, &sandbox, err));
    for (;;) {
        json_auto_t *earlier = json_incref(spec_terms(&sandbox->spec)), *warnings = json_array(),
                    *terms = NULL;
        json_auto_t *policy =
            rule ? with_rule(json_object_get(earlier, "policy"), rule) : json_incref(request->json);
        json_auto_t *ceiling = caller_ceiling(&request->caller)
                                   ?: rule ? with_rule(json_object_get(earlier, "ceiling"), rule)
                                           : NULL;
        TRY(terms_make(request->fleet,
                       &(TermsRequest){sandbox->spec.tenant, policy, ceiling, earlier, warnings}, &terms,
                       err));
        TRY(sandbox_await_start(sandbox, err));
        if (spec_terms(&sandbox->spec) != earlier)
            continue; /* someone else's change came first */
        TRY(terms_replace(sandbox, terms, caller_name(&request->caller), err));
        return respond(request, 200, json_pack("{sO, sO}", "policy", policy, "warnings", warnings));
    }
}

int v1_set_policy(Request *request, Error *err) {
    return change_policy(request, NULL, err);
}

int v1_allow_rule(Request *request, Error *err) {
    json_t *rule;
    TRY(json_extract(request->json, err, "{so !}", "rule", &rule));
    return change_policy(request, rule, err);
}

int v1_list_approvals(Request *request, Error *err) {
    json_t *list = json_array();
    const Sandbox *sandbox;
    const Approval *approval;
    TAILQ_FOREACH(sandbox, &request->fleet->sandboxes, link)
        LIST_FOREACH(approval, &sandbox->approvals, link)
            if (!approval->is_answered && caller_sees(&request->caller, sandbox->spec.json))
                json_array_append(list, approval->description);
    return respond_page(request, "approvals", list, "time", "id", err);
}

static int answer(Request *request, bool approves, Error *err) {
    const char *wanted = request->parameters.items[0], *scope = "once";
    TRY(json_extract(request->json, err, "{s?s !}", "scope", &scope));
    if (!streq(scope, "once") && !streq(scope, "task"))
        return fail(err, -EINVAL, "there is no scope \"%.50s\"; give once or task", scope);

    Sandbox *sandbox;
    Approval *approval;
    TAILQ_FOREACH(sandbox, &request->fleet->sandboxes, link)
        LIST_FOREACH(approval, &sandbox->approvals, link)
            if (!approval->is_answered && streq(json_text(approval->description, "id"), wanted) &&
                caller_sees(&request->caller, sandbox->spec.json))
                return approval_answer(
                    sandbox, approval,
                    (Answer){approves, streq(scope, "task"), caller_name(&request->caller)}, err);
    return fail(err, -ENOENT, "no request \"%.100s\" is waiting; `airlock approvals` lists those that are",
                wanted);
}

int v1_approve(Request *request, Error *err) {
    return answer(request, true, err);
}

int v1_refuse(Request *request, Error *err) {
    return answer(request, false, err);
}
