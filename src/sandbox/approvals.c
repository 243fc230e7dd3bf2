#include "sandbox/approvals.h"

#include "base/alloc.h"
#include "crypto/primitives.h"
#include "policy/rule.h"
#include "protocol/audit_record.h"
#include "sandbox/audit.h"
#include "store/api_keys.h"

/* A guest can ask and give up at any rate, and the ring of events is every tenant's. */
#define ANNOUNCEMENT_RATE RATE_LIMIT(1, 2 * MAX_WAITING)

enum {
    MAX_WAITING = 64,
    MAX_TASK_ANSWERS = 1000,
    MAX_FORKING_KEYS = 1000,
};

static const char *const subject_keys[] = {"host", "port", "method", "path"};

/* Requests with the same digest are the same for an answer that covers the task. */
static Sha256 subject_of(const json_t *description) {
    _buf_ Buf text = {};
    FOR_EACH(key, subject_keys) {
        json_append(&text, json_object_get(description, *key) ?: json_null());
        buf_append(&text, STR("\n"));
    }
    json_append(&text, json_object_get(description, "overrides") ?: json_null());
    json_append(&text, json_object_get(description, "refs") ?: json_null());

    /* Only if they are there, so that the digests of stored answers stay as they are. */
    FOR_EACH(key, ((const char *[]){"deletes", "operation"}))
        if (json_object_get(description, *key))
            json_append(&text, json_object_get(description, *key));
    return sha256(buf_str(&text));
}

/* Consumes `more`. */
static int record(Sandbox *sandbox, Approval *approval, const char *state, json_t *more, Error *err) {
    json_t *fields =
        json_pack("{sO, ss}", "approval", json_object_get(approval->description, "id"), "state", state);
    FOR_EACH(key, subject_keys) {
        const json_t *value = json_object_get(approval->description, *key);
        if (value)
            json_object_set_new(fields, *key,
                                json_is_string(value) ? audit_text(str_from(json_string_value(value)))
                                                      : json_integer(json_integer_value(value)));
    }
    json_object_update_new(fields, more);
    json_auto_t *event = json_pack("{sO}", "id", json_object_get(fields, "approval"));
    json_object_update(event, fields);
    json_object_del(event, "approval");
    TRY(sandbox_audit(sandbox, "approval", fields, err));

    if (!sandbox->approval_events.interval)
        sandbox->approval_events = ANNOUNCEMENT_RATE;
    if (streq(state, "waiting"))
        approval->is_announced = rate_limit_try(&sandbox->approval_events);
    if (approval->is_announced)
        sandbox->host->announce_approval(sandbox, event);
    return 0;
}

static void deliver_answer(Approval *approval, bool approves) {
    approval->is_answered = true;
    approval->is_approved = approves;
    cond_broadcast(&approval->answered);
}

static json_t *describe(const Sandbox *sandbox, const json_t *asked) {
    static const char *const shown[] = {"host",      "port",    "method",      "path",      "query",
                                        "rule",      "secrets", "refs",        "overrides", "headers",
                                        "body_size", "body",    "body_base64", "deletes",   "operation"};
    usec_t now = clock_wall();
    json_t *description =
        json_pack("{ss, ss, ss?, ss, ss}", "id", random_hex(6).text, "sandbox", sandbox_id(sandbox), "name",
                  sandbox->spec.name, "time", timestamp_of(now).text, "expires",
                  timestamp_of(now + sandbox->host->config->approval_timeout).text);
    FOR_EACH(key, shown)
        json_object_set(description, *key, json_object_get(asked, *key));
    return description;
}

static int hold(Sandbox *sandbox, Approval *approval, Error *err) {
    size_t count = 0;
    const Approval *other;
    LIST_FOREACH(other, &sandbox->approvals, link)
        count++;
    if (count == MAX_WAITING)
        return fail(err, -EAGAIN, "too many requests are waiting");
    TRY(record(sandbox, approval, "waiting", json_object(), err));

    LIST_INSERT_HEAD(&sandbox->approvals, approval, link);
    LIST_INSERT_HEAD(sandbox->host->approvals, approval, node_link);
    sandbox_note_change(sandbox);
    int r = cond_wait(&approval->answered, after(sandbox->host->config->approval_timeout));
    LIST_REMOVE(approval, link);
    LIST_REMOVE(approval, node_link);
    sandbox_note_change(sandbox);
    if (approval->is_answered)
        return 0;
    error_format(&approval->refusal, "nobody approved the request in time; send it again when someone can");
    record(sandbox, approval, r == -ETIMEDOUT ? "expired" : "withdrawn", json_object(), NULL);
    return 0;
}

static Sha256 digest_of_rule(const char *text) {
    json_auto_t *as_recorded = audit_text(str_from(text));
    return sha256(json_str(as_recorded));
}

static TaskAnswer *find_task_answer(const SandboxSpec *spec, const json_t *description) {
    Sha256 subject = subject_of(description);
    FOR_EACH_OF(answer, spec->answers, spec->n_answers)
        if (streq(answer->subject, subject.hex))
            return answer;
    return NULL;
}

int approval_await(void *context, Message *request, Message *reply, Error *err) {
    Sandbox *sandbox = context;
    json_auto_t *description = describe(sandbox, request->body);
    Approval approval = {.sandbox = sandbox,
                         .description = description,
                         .refusal = {"an approver has refused the request; do not send it again"}};
    STR_COPY(approval.ticket, str_from(json_text(request->body, "ticket")));
    json_decref(TAKE(request->body));

    const TaskAnswer *earlier = find_task_answer(&sandbox->spec, description);
    if (earlier && *earlier->rule_digest &&
        !streq(earlier->rule_digest, digest_of_rule(json_text(description, "rule")).hex))
        earlier = NULL; /* a newer rule asks for it */
    if (earlier)
        approval.is_approved = earlier->is_approved;
    else
        TRY(hold(sandbox, &approval, err));
    reply->body =
        json_pack("{ss, sb, ss}", "id", earlier ? earlier->approval_id : json_text(description, "id"),
                  "approved", approval.is_approved, "reason", approval.refusal.message);
    return 0;
}

int approval_withdraw(void *context, Message *request, Message *reply, Error *err) {
    Sandbox *sandbox = context;
    Approval *approval;
    LIST_FOREACH(approval, &sandbox->approvals, link)
        if (streq(approval->ticket, json_text(request->body, "ticket")))
            cond_broadcast(&approval->answered);
    return 0;
}

static int store_task_answer(Sandbox *sandbox, const json_t *description, ApprovalAnswer given, Error *err) {
    SandboxSpec *spec = &sandbox->spec;
    if (spec->n_answers == MAX_TASK_ANSWERS)
        return fail(err, ERR_LIMIT_REACHED,
                    "the sandbox has %d answers for the whole task already; answer only this request, or "
                    "change its policy",
                    MAX_TASK_ANSWERS);
    TaskAnswer *answer = find_task_answer(spec, description) ?: APPEND(spec->answers, spec->n_answers);
    STR_COPY(answer->subject, str_from(subject_of(description).hex));
    STR_COPY(answer->approval_id, str_from(json_text(description, "id")));
    answer->is_approved = given.approves;
    STR_COPY(answer->rule_digest, str_from(digest_of_rule(json_text(description, "rule")).hex));
    STR_COPY(answer->time, str_from(timestamp_now().text));
    STR_COPY(answer->rule, str_from(json_text(description, "rule")));
    STR_COPY(answer->by, str_from(given.by));
    const char *method = json_text(description, "method");
    _free_ char *request =
        xasprintf("%s%s%s:%u%s", method, *method ? " " : "", json_text(description, "host"),
                  (unsigned)json_u64(description, "port"), json_text(description, "path"));
    STR_COPY(answer->request, str_from(request));

    int r = sandbox_store_spec(sandbox, err);
    answer = r < 0 ? find_task_answer(spec, description) : NULL; /* the array may have moved meanwhile */
    if (answer)
        *answer = spec->answers[--spec->n_answers];
    return r;
}

int approval_answer(Sandbox *sandbox, Approval *approval, ApprovalAnswer answer, Error *err) {
    json_auto_t *description = json_incref(approval->description);
    if (answer.is_for_task)
        TRY(store_task_answer(sandbox, description, answer, err));

    /* The approver has seen only this one's body, so others that wait already are not approved with it. */
    Sha256 subject = subject_of(description);
    Approval *other;
    LIST_FOREACH(other, &sandbox->approvals, link) {
        if (other->is_answered ||
            (other->description != description && !(answer.is_for_task && !answer.approves &&
                                                    streq(subject_of(other->description).hex, subject.hex))))
            continue;
        TRY(record(sandbox, other, answer.approves ? "approved" : "refused",
                   json_pack("{ss, ss}", "by", answer.by, "scope", answer.is_for_task ? "task" : "once"),
                   err));
        deliver_answer(other, answer.approves);
    }
    return 0;
}

static void end_task_answer(Sandbox *sandbox, TaskAnswer *answer, const char *by, const char *reason) {
    SandboxSpec *spec = &sandbox->spec;
    sandbox_audit(sandbox, "approval",
                  json_pack("{ss, ss, ss, ss*, ss}", "approval", answer->approval_id, "state", "ended",
                            "scope", "task", "by", by, "reason", reason),
                  NULL);
    *answer = spec->answers[--spec->n_answers];
}

int approval_withdraw_answer(Sandbox *sandbox, const char *id, const char *by, Error *err) {
    FOR_EACH_OF(answer, sandbox->spec.answers, sandbox->spec.n_answers) {
        if (!streq(answer->approval_id, id))
            continue;
        end_task_answer(sandbox, answer, by, "it was withdrawn");
        return sandbox_store_spec(sandbox, err);
    }
    return fail(err, -ENOENT,
                "the sandbox has no standing answer \"%.100s\"; `airlock policy get` lists them", id);
}

static void add_ask_rules(json_t *digests, const Policy *policy) {
    for (; policy; policy = policy->key_policy)
        FOR_EACH_OF(rule, policy->rules, policy->n_rules)
            if ((*rule)->action == ACTION_ASK)
                json_object_set_new(digests, digest_of_rule((*rule)->text).hex, json_true());
}

/* It is not known which rule an answer of release 0.1.0 was for, so any change ends it. */
void approvals_end_outdated(Sandbox *sandbox, const char *by) {
    SandboxSpec *spec = &sandbox->spec;
    if (spec->n_answers == 0)
        return;
    json_auto_t *stored = effective_policy_to_json(spec->policy), *digests = json_object();
    _policy_ Policy policy = {};
    if (policy_load_stored(stored, &policy, NULL) == 0)
        add_ask_rules(digests, &policy);
    for (size_t i = spec->n_answers; i-- > 0;)
        if (!json_object_get(digests, spec->answers[i].rule_digest))
            end_task_answer(sandbox, &spec->answers[i], by, "its rule has changed");
}

bool approval_is_open_to(const Sandbox *sandbox, const json_t *key) {
    const SandboxSpec *spec = &sandbox->spec;
    FOR_EACH_OF(id, spec->forked_by.items, spec->forked_by.count)
        if (key_descends_from(key, *id))
            return false;
    return !key_descends_from(key, spec->key);
}

int approvals_note_fork(SandboxSpec *spec, const char *key, Error *err) {
    if (!*key || streq(key, spec->key) || strv_contains(&spec->forked_by, key))
        return 0;
    if (spec->forked_by.count == MAX_FORKING_KEYS)
        return fail(err, ERR_LIMIT_REACHED,
                    "%d keys have forked this sandbox's parents; fork it with one of those",
                    MAX_FORKING_KEYS);
    STRV_ADD(&spec->forked_by, key);

    /* This key may have given some of the answers, which would now approve its own requests. */
    spec->n_answers = 0;
    return 0;
}
