/* A control server's calls about sandboxes. Most only unpack their arguments for the service. */
#include "base/fd.h"
#include "member/budget.h"
#include "member/caches.h"
#include "member/move.h"
#include "member/shared_files.h"
#include "member/sync.h"
#include "sandbox/audit.h"
#include "sandbox/host_calls.h"
#include "sandbox/usage.h"
#include "service/lifecycle.h"
#include "service/local/control_calls.h"
#include "service/local/lookup.h"
#include "service/policy.h"
#include "service/sandboxes.h"

static json_t *argument(const ControlCall *call, const char *key) {
    return json_object_get(call->arguments, key);
}

static const char *optional_text(const ControlCall *call, const char *key) {
    return json_string_value(argument(call, key));
}

/* For a call to the service that has just set `*value` or failed. */
static int answer_with(ControlCall *call, int result, json_t *const *value) {
    return result < 0 ? result : call_answer(call, "result", *value);
}

/* The sandbox is committed here, so that it is removed again if that fails. */
static int finish_create(ControlCall *call, Creation *creation, Error *err) {
    int r = creation_wait(creation, err);
    int committed = ticket_commit(&call->ticket, r < 0 ? NULL : err);
    TRY(r ?: committed);
    call_answer(call, "warnings", json_incref(creation_warnings(creation)));
    return call_answer(call, "result", creation_describe(creation));
}

static int create(ControlCall *call, Error *err) {
    const char *key = optional_text(call, "idempotency_key");
    const CreateRequest request = {
        argument(call, "settings"),
        key ? str_from(key) : (Str){},
        argument(call, "settings"),
        (OnTimeout)MIN(json_u64(call->arguments, "on_timeout"), ON_TIMEOUT_SUSPEND),
        argument(call, "annotations"),
        json_flag(call->arguments, "is_helper")};
    Creation *creation;
    TRY(service_create_sandbox(&call->caller, &request, &creation, err));
    return creation_finish(creation, finish_create(call, creation, err));
}

static int await_start(ControlCall *call, Error *err) {
    return sandbox_await_start(call->placement->sandbox, err);
}

static void add_usage(void *list, const Sandbox *sandbox, json_t *usage) {
    json_auto_t *description = sandbox_describe(sandbox);
    json_object_set_new(
        list, sandbox_id(sandbox),
        json_pack("{sO, sO}", "usage", usage, "transfer", json_object_get(description, "transfer")));
}

/* Gives what changes too often to be reported, for those of the "ids" that are here. */
static int measure(ControlCall *call, Error *err) {
    const json_t *ids = argument(call, "ids");
    _usage_survey_ UsageSurvey survey = {};
    for (size_t i = 0; i < json_array_size(ids); i++) {
        _sandbox_ Sandbox *sandbox =
            node_find_by_id(caller_node(&call->caller), json_str(json_array_get(ids, i)));
        if (sandbox)
            usage_survey_add(&survey, sandbox);
    }
    return usage_survey_run(&survey, add_usage, call->reply->body);
}

static int remove_sandbox(ControlCall *call, Error *err) {
    Sandbox *sandbox = call->placement->sandbox;
    if (optional_text(call, "reason") && !sandbox->remove_requested)
        error_format(&sandbox->reason, "%s", optional_text(call, "reason"));
    return sandbox_remove(sandbox, err);
}

static int extend(ControlCall *call, Error *err) {
    json_t *result;
    return answer_with(
        call,
        service_extend_sandbox(&call->caller, call->id, json_u64(call->arguments, "more"), &result, err),
        &result);
}

static int set_expiry(ControlCall *call, Error *err) {
    return service_set_expiry(&call->caller, call->id, json_u64(call->arguments, "time"), err);
}

static int annotate(ControlCall *call, Error *err) {
    return service_annotate(&call->caller, call->id, argument(call, "members"), err);
}

static int pause_sandbox(ControlCall *call, Error *err) {
    json_t *result;
    return answer_with(call, service_pause(&call->caller, call->id, &result, err), &result);
}

static int suspend(ControlCall *call, Error *err) {
    const SuspendOptions options = {json_flag(call->arguments, "fails_if_suspended"),
                                    argument(call, "annotations")};
    json_t *result;
    return answer_with(call, service_suspend(&call->caller, call->id, options, &result, err), &result);
}

static int resume(ControlCall *call, Error *err) {
    const ResumeOptions options = {json_flag(call->arguments, "boot"),
                                   json_flag(call->arguments, "may_be_running"),
                                   argument(call, "annotations")};
    json_t *result;
    return answer_with(call, service_resume(&call->caller, call->id, options, &result, err), &result);
}

static int take_checkpoint(ControlCall *call, Error *err) {
    json_t *result;
    return answer_with(call, service_take_checkpoint(&call->caller, call->id, &result, err), &result);
}

static int remove_checkpoint(ControlCall *call, Error *err) {
    return service_remove_checkpoint(&call->caller, call->id, json_text(call->arguments, "checkpoint"), err);
}

static int roll_back(ControlCall *call, Error *err) {
    json_t *result;
    return answer_with(call,
                       service_roll_back(&call->caller, call->id, optional_text(call, "checkpoint"),
                                         json_flag(call->arguments, "boot"), &result, err),
                       &result);
}

static int fork_sandbox(ControlCall *call, Error *err) {
    json_t *result;
    int r = service_fork(&call->caller, call->id, optional_text(call, "checkpoint"),
                         json_integer_value(argument(call, "count")), &result, err);
    if (r < 0)
        ticket_commit(&call->ticket, NULL); /* so that no child is listed afterwards */
    return answer_with(call, r, &result);
}

static int change_policy(ControlCall *call, Error *err) {
    json_t *result, *rule = argument(call, "rule");
    return answer_with(call,
                       rule ? service_allow_rule(&call->caller, call->id, rule, &result, err)
                            : service_set_policy(&call->caller, call->id, argument(call, "policy"),
                                                 json_is_true(argument(call, "keeps_limits")), &result, err),
                       &result);
}

static int decide_approval(ControlCall *call, Error *err) {
    const ApprovalDecision decision = {json_flag(call->arguments, "approves"),
                                       json_flag(call->arguments, "for_task")};
    return service_decide_approval(&call->caller, json_text(call->arguments, "approval"), decision, err);
}

static int withdraw_answer(ControlCall *call, Error *err) {
    return service_withdraw_answer(&call->caller, call->id, json_text(call->arguments, "approval"), err);
}

static int open_guest(const ControlCall *call, GuestFlags more, GuestHandle **ret, Error *err) {
    return service_open_guest(&call->caller, call->id, (GuestFlags)json_u64(call->arguments, "flags") | more,
                              ret, err);
}

/* A request to a guest that is running changes nothing, so it need not wait for the database. */
static int wake(ControlCall *call, Error *err) {
    const Sandbox *sandbox = call->placement->sandbox;
    bool was_ready =
        sandbox->state == SANDBOX_RUNNING && !sandbox->is_stopping_guest && sandbox->identity.is_done;
    _guest_ GuestHandle *guest = NULL;
    TRY(open_guest(call, GUEST_WAKE, &guest, err));
    return was_ready ? 0 : sync_commit(call->placement, err);
}

static int write_record(ControlCall *call, Error *err) {
    return sandbox_audit(call->placement->sandbox, json_text(call->arguments, "kind"),
                         json_incref(argument(call, "fields")), err);
}

static int use_browser(ControlCall *call, Error *err) {
    const char *action = optional_text(call, "action");
    size_t limit = json_u64(call->arguments, "limit");
    _guest_ GuestHandle *guest = NULL;
    Buf *out = &call->reply->bytes;
    TRY(open_guest(call, 0, &guest, err));
    if (action)
        return guest_browser_action(guest, action, argument(call, "arguments"), limit, out, err);
    return limit ? guest_browser_screenshot(guest, argument(call, "arguments"), limit, out, err)
                 : guest_browser_endpoint(guest, out, err);
}

static int read_cookies(ControlCall *call, Error *err) {
    json_auto_t *secrets = NULL, *unused = json_array();
    _close_ int jar = TRY(backend_open_cookies(&call->caller, call->id, &secrets, err));
    return shared_file_add(&(SharedFile){"cookies", jar}, unused, &call->reply->bytes, err);
}

static int ship_records(ControlCall *call, Error *err) {
    return sync_records_now(call->placement, err);
}

static int give_back_budget(ControlCall *call, Error *err) {
    budget_give_back(call->placement);
    return 0;
}

static int announce_secret(ControlCall *call, Error *err) {
    return vault_call("announce",
                      &(Message){json_pack("{ss, ss}", "tenant", call->caller.tenant, "name",
                                           json_text(call->arguments, "name"))},
                      NULL, err);
}

static int save_ahead(ControlCall *call, Error *err) {
    uint64_t bytes;
    TRY(move_save_ahead(call->placement, &bytes, err));
    return call_answer(call, "bytes", json_integer((json_int_t)bytes));
}

static int prefetch(ControlCall *call, Error *err) {
    return caches_prefetch(call->ticket.member, call->request, err);
}

static int hand_over(ControlCall *call, Error *err) {
    bool was_running = TRY(move_hand_over(call->placement, json_u64(call->arguments, "next_node"), err));
    return call_answer(call, "was_running", json_boolean(was_running));
}

static int call_off_move(ControlCall *call, Error *err) {
    return move_call_off(call->placement, err);
}

const ControlMethod sandbox_methods[] = {
    {"create", create, CALL_USES_TEMPLATES | CALL_COMMITS},
    {"await_start", await_start, CALL_CHANGES_SANDBOX},
    {"measure", measure},
    {"remove", remove_sandbox, CALL_CHANGES_SANDBOX},
    {"extend", extend, CALL_CHANGES_SANDBOX},
    {"set_expiry", set_expiry, CALL_CHANGES_SANDBOX},
    {"annotate", annotate, CALL_CHANGES_SANDBOX},
    {"pause", pause_sandbox, CALL_CHANGES_SANDBOX},
    {"suspend", suspend, CALL_CHANGES_SANDBOX},
    {"resume", resume, CALL_CHANGES_SANDBOX},
    {"checkpoint", take_checkpoint, CALL_CHANGES_SANDBOX},
    {"remove_checkpoint", remove_checkpoint, CALL_CHANGES_SANDBOX},
    {"rollback", roll_back, CALL_CHANGES_SANDBOX},
    {"fork", fork_sandbox, CALL_CHANGES_SANDBOX},
    {"policy", change_policy, CALL_CHANGES_SANDBOX},
    {"decide", decide_approval, CALL_CHANGES_SANDBOX},
    {"withdraw_answer", withdraw_answer, CALL_CHANGES_SANDBOX},
    {"wake", wake, CALL_ON_SANDBOX},
    {"record", write_record, CALL_ON_SANDBOX},
    {"browser", use_browser, CALL_ON_SANDBOX},
    {"cookies", read_cookies, CALL_ON_SANDBOX},
    {"ship_records", ship_records, CALL_ON_SANDBOX},
    {"give_back_budget", give_back_budget, CALL_ON_SANDBOX},
    {"announce_secret", announce_secret},
    {"save_ahead", save_ahead, CALL_CHANGES_SANDBOX},
    {"prefetch", prefetch},
    {"hand_over", hand_over, CALL_ON_SANDBOX},
    {"call_off_move", call_off_move, CALL_CHANGES_SANDBOX},
    {},
};
