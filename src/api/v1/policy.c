/* A sandbox's policy, and the requests that wait for approval. */
#include "api/pagination.h"
#include "api/policy_change.h"
#include "api/v1/v1.h"
#include "sandbox/approvals.h"

int v1_get_policy(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(request_sandbox(request, &sandbox, err));
    return respond(request, 200, json_incref(json_object_get(spec_terms(&sandbox->spec), "policy")));
}

static int change_policy(Request *request, json_t *rule, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    json_t *outcome;
    TRY(request_started_sandbox(request, &sandbox, err));
    TRY(policy_change(&request->caller, sandbox, request->json, rule, &outcome, err));
    return respond(request, 200, outcome);
}

int v1_set_policy(Request *request, Error *err) {
    return change_policy(request, NULL, err);
}

int v1_allow_rule(Request *request, Error *err) {
    json_t *rule;
    TRY(json_extract(request->json, err, "{so !}", "rule", &rule));
    return change_policy(request, rule, err);
}

static bool is_listed(const Request *request, const Approval *approval) {
    return !approval->is_answered && caller_sees(&request->caller, approval->sandbox->spec.json);
}

int v1_list_approvals(Request *request, Error *err) {
    json_t *list = json_array();
    const Approval *approval;
    LIST_FOREACH(approval, &request->node->approvals, node_link)
        if (is_listed(request, approval))
            json_array_append(list, approval->description);
    return respond_page(request, "approvals", list, "time", "id", err);
}

static int find_approval(const Request *request, Approval **ret, Error *err) {
    const char *wanted = request->parameters.items[0];
    Approval *approval;
    LIST_FOREACH(approval, &request->node->approvals, node_link) {
        if (streq(json_text(approval->description, "id"), wanted) && is_listed(request, approval)) {
            *ret = approval;
            return 0;
        }
    }
    return fail(err, -ENOENT, "no request \"%.100s\" is waiting; `airlock approvals` lists those that are",
                wanted);
}

static int answer(Request *request, bool approves, Error *err) {
    const char *scope = "once";
    TRY(json_extract(request->json, err, "{s?s !}", "scope", &scope));
    if (!streq(scope, "once") && !streq(scope, "task"))
        return fail(err, -EINVAL, "there is no scope \"%.50s\"; give once or task", scope);

    Approval *approval;
    TRY(find_approval(request, &approval, err));
    _sandbox_ Sandbox *sandbox = sandbox_ref(approval->sandbox);
    if (approves && !approval_is_open_to(sandbox, request->caller.key))
        return fail(err, -EACCES,
                    "the key that made a sandbox may not approve its requests, nor may a key that it made; "
                    "approve with another key, or on the server's socket");
    return approval_answer(sandbox, approval,
                           (ApprovalAnswer){approves, streq(scope, "task"), caller_name(&request->caller)},
                           err);
}

int v1_approve(Request *request, Error *err) {
    return answer(request, true, err);
}

int v1_refuse(Request *request, Error *err) {
    return answer(request, false, err);
}
