/* The calls of service/policy.h, and those of service/backend.h about a sandbox's cookies. */
#include "service/policy.h"

#include "base/memfd.h"
#include "control/control.h"
#include "control/sandbox_call.h"
#include "control/secrets.h"

#define CHANGE_TIMEOUT (5 * MINUTE)

static json_t *policy_of(const json_t *row) {
    return json_object_get(row_view(row, "description"), "policy");
}

int service_get_policy(const Caller *caller, const char *id, json_t **ret, Error *err) {
    json_auto_t *row = NULL;
    TRY(row_find(caller, MAY_READ, id, &row, err));
    *ret = json_incref(policy_of(row)) ?: json_object();
    return 0;
}

typedef struct {
    NodeCall *call;
    json_t **row;
    json_t *secrets;
    Error *err;
} PolicyChange;

/* The node needs the new policy's secrets before it can apply it, and the old one's until it has. If it is
 * not known which is in force, the sandbox keeps both. */
static int change_with_grants(void *argument) {
    const PolicyChange *change = argument;
    Service *service = change->call->caller->service;
    json_auto_t *start = NULL;
    int r = QUERY_ROW(service, &start, change->err,
                      "WITH added AS (INSERT INTO grants AS g SELECT $1, $2, unnest(texts($3)), 1 "
                      "ON CONFLICT (sandbox, secret) DO UPDATE SET changes_under_way = g.changes_under_way + "
                      "1) SELECT now_usec() AS time",
                      "[s, s, O]", row_id(*change->row), json_text(*change->row, "tenant"), change->secrets);
    TRY(r == PG_CONFLICT ? fail(change->err, ERR_NOT_RUNNING, "the sandbox has been removed") : r);
    change->call->timeout = CHANGE_TIMEOUT;
    r = sandbox_call(change->row, change->call, change->err);
    QUERY(service, NULL, NULL, "SELECT end_policy_change($1, $2, $3, $4)", "[s, O, O, o]",
          row_id(*change->row), change->secrets, json_object_get(start, "time"),
          r == ERR_UNAVAILABLE ? json_null() : json_boolean(r == 0));
    secrets_release_unused(service, change->call->caller->tenant, NULL);
    return r;
}

static int change_policy(const Caller *caller, const char *id, json_t *whole, bool keeps_limits, json_t *rule,
                         json_t **ret, Error *err) {
    json_auto_t *row = NULL, *secrets = NULL;
    _node_call_ NodeCall call = {
        caller, "policy",
        json_pack("{sO*, sb, sO*}", "policy", whole, "keeps_limits", keeps_limits, "rule", rule)};
    TRY(row_find(caller, MAY_USE, id, &row, err));
    TRY(secrets_offer(&call, rule ? policy_of(row) : whole, &secrets, err));

    /* A rule adds no secret. The policy in the row is the node's word, and so must not grant one. */
    TRY(rule ? sandbox_call(&row, &call, err)
             : fiber_shielded(change_with_grants, &(PolicyChange){&call, &row, secrets, err}));
    *ret = node_call_result(&call, "result");
    return 0;
}

int backend_set_policy(const Caller *caller, const char *id, json_t *policy, bool keeps_limits, json_t **ret,
                       Error *err) {
    return change_policy(caller, id, policy, keeps_limits, NULL, ret, err);
}

int backend_allow_rule(const Caller *caller, const char *id, json_t *rule, json_t **ret, Error *err) {
    return change_policy(caller, id, NULL, true, rule, ret, err);
}

/* Gives rows with "id" and "approval". */
static int select_approvals(const Caller *caller, const char *sandbox, const char *approval, json_t **rows,
                            Error *err) {
    return QUERY(
        caller->service, rows, err,
        "SELECT id, approval FROM located, json_array_elements(approvals) approval "
        "WHERE tenant = $1 AND approvals IS NOT NULL AND NOT node_is_lost AND ($2::text IS NULL OR key = $2) "
        "AND ($3::text IS NULL OR id = $3) AND ($4::text IS NULL OR approval->>'id' = $4)",
        "[s, s?, s?, s?]", caller->tenant, caller->role == ROLE_AGENT ? caller_key_id(caller) : NULL, sandbox,
        approval);
}

int service_list_approvals(const Caller *caller, const char *id, json_t **ret, Error *err) {
    json_auto_t *only = NULL, *rows = NULL;
    TRY(id ? row_find(caller, MAY_READ, id, &only, err) : caller_require(caller, MAY_READ, NULL, err));
    TRY(select_approvals(caller, only ? row_id(only) : NULL, NULL, &rows, err));
    *ret = json_array();
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i), *approval = json_object_get(row, "approval");
        json_object_set(approval, "sandbox", json_object_get(row, "id"));
        json_array_append(*ret, approval);
    }
    return 0;
}

int service_decide_approval(const Caller *caller, const char *approval, ApprovalDecision decision,
                            Error *err) {
    json_auto_t *rows = NULL;
    TRY(caller_require(caller, MAY_APPROVE, NULL, err));
    TRY(str_is_utf8(str_from(approval)) ? select_approvals(caller, NULL, approval, &rows, err) : 0);
    if (json_array_size(rows) != 1)
        return no_such_approval(approval, err);
    _node_call_ NodeCall call = {caller, "decide",
                                 json_pack("{ss, sb, sb}", "approval", approval, "approves",
                                           decision.approves, "for_task", decision.for_task)};
    return sandbox_find_and_call(MAY_APPROVE, row_id(json_array_get(rows, 0)), &call, err);
}

int service_withdraw_answer(const Caller *caller, const char *id, const char *approval, Error *err) {
    _node_call_ NodeCall call = {caller, "withdraw_answer",
                                 json_pack("{so}", "approval", json_sanitized(str_from(approval)))};
    return sandbox_find_and_call(MAY_APPROVE, id, &call, err);
}

int backend_open_cookies(const Caller *caller, const char *id, json_t **secrets, Error *err) {
    json_auto_t *row = NULL;
    _node_call_ NodeCall call = {caller, "cookies"};
    TRY(row_find(caller, MAY_MANAGE, id, &row, err));
    TRY(sandbox_call(&row, &call, err));
    *secrets = json_incref(json_object_get(policy_of(row), "secrets"));
    int fd = memfd_create_readonly("cookies", buf_str(&call.reply.bytes));
    return fd < 0 ? fail_code(err, fd, "cannot copy the cookies into memory") : fd;
}

int backend_audit_profile(const Caller *caller, const char *id, const char *name, Error *err) {
    _node_call_ NodeCall call = {caller, "record",
                                 json_pack("{ss, s{ss}}", "kind", "profile", "fields", "secret", name)};
    return sandbox_find_and_call(MAY_MANAGE, id, &call, err);
}
