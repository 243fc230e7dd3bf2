#include "sandbox/approvals.h"

#include "crypto/primitives.h"
#include "node/node.h"
#include "protocol/audit_record.h"
#include "store/api_keys.h"

enum {
    MAX_WAITING = 64,
    MAX_STANDING = 1000,
    MAX_FORKING_KEYS = 1000,
};

static const char *const subject_keys[] = {"host", "port", "method", "path"};

static Sha256 subject_of(const json_t *description) {
    _buf_ Buf text = {};
    FOR_EACH(key, subject_keys) {
        json_append(&text, json_object_get(description, *key) ?: json_null());
        buf_append(&text, STR("\n"));
    }
    json_append(&text, json_object_get(description, "overrides") ?: json_null());
    json_append(&text, json_object_get(description, "refs") ?: json_null());
    return sha256(buf_str(&text));
}

/* Consumes `more`. */
static int record(const Sandbox *sandbox, const Approval *approval, const char *state, json_t *more,
                  Error *err) {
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
    return sandbox_audit(sandbox, "approval", fields, err);
}

static void settle(Approval *approval, bool approves) {
    approval->is_answered = true;
    approval->is_approved = approves;
    cond_broadcast(&approval->answered);
}

static json_t *describe(const Sandbox *sandbox, const json_t *asked) {
    static const char *const shown[] = {"host",      "port",    "method",     "path",      "query",
                                        "rule",      "secrets", "refs",       "overrides", "headers",
                                        "body_size", "body",    "body_base64"};
    usec_t now = clock_wall();
    json_t *description =
        json_pack("{ss, ss, ss?, ss, ss}", "id", random_hex(6).text, "sandbox", sandbox_id(sandbox), "name",
                  sandbox->spec.name, "time", timestamp_of(now).text, "expires",
                  timestamp_of(now + sandbox->node->config->approval_timeout).text);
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
    LIST_INSERT_HEAD(&sandbox->node->approvals, approval, node_link);
    int r = cond_wait(&approval->answered, after(sandbox->node->config->approval_timeout));
    LIST_REMOVE(approval, link);
    LIST_REMOVE(approval, node_link);
    if (approval->is_answered)
        return 0;
    error_format(&approval->refusal, "nobody approved the request in time; send it again when someone can");
    record(sandbox, approval, r == -ETIMEDOUT ? "expired" : "withdrawn", json_object(), NULL);
    return 0;
}

int approval_await(void *context, Message *request, Message *reply, Error *err) {
    Sandbox *sandbox = context;
    json_auto_t *description = describe(sandbox, request->body);
    Approval approval = {.sandbox = sandbox,
                         .description = description,
                         .refusal = {"an approver has refused the request; do not send it again"}};
    STR_COPY(approval.ticket, str_from(json_text(request->body, "ticket")));
    json_decref(TAKE(request->body));

    json_t *standing =
        json_object_get(json_object_get(sandbox->spec.json, "answers"), subject_of(description).hex);
    if (standing)
        approval.is_approved = json_is_true(json_object_get(standing, "approved"));
    else
        TRY(hold(sandbox, &approval, err));
    reply->body = json_pack("{sO, sb, ss}", "id", json_object_get(standing ?: description, "id"), "approved",
                            approval.is_approved, "reason", approval.refusal.message);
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

static int make_stand(Sandbox *sandbox, const json_t *description, bool approves, Error *err) {
    json_t *spec = sandbox->spec.json;
    Sha256 subject = subject_of(description);
    json_object_update_missing_new(spec, json_pack("{s{}}", "answers"));
    json_t *answers = json_object_get(spec, "answers");
    if (json_object_size(answers) == MAX_STANDING)
        return fail(err, ERR_LIMIT_REACHED,
                    "%d answers stand for this task already; answer once, or change its policy",
                    MAX_STANDING);
    json_object_set_new(
        answers, subject.hex,
        json_pack("{sO, sb}", "id", json_object_get(description, "id"), "approved", approves));
    int r = sandbox_store_spec(sandbox, err);
    if (r < 0)
        json_object_del(answers, subject.hex);
    return r;
}

int approval_answer(Sandbox *sandbox, Approval *approval, ApprovalAnswer answer, Error *err) {
    json_auto_t *description = json_incref(approval->description);
    if (answer.stands)
        TRY(make_stand(sandbox, description, answer.approves, err));
    Sha256 subject = subject_of(description);
    Approval *other;
    LIST_FOREACH(other, &sandbox->approvals, link) {
        if (other->is_answered ||
            (other->description != description &&
             !(answer.stands && streq(subject_of(other->description).hex, subject.hex))))
            continue;
        TRY(record(sandbox, other, answer.approves ? "approved" : "refused",
                   json_pack("{ss, ss}", "by", answer.by, "scope", answer.stands ? "task" : "once"), err));
        settle(other, answer.approves);
    }
    return 0;
}

/* A fork inherits its parent's "key". The others that had a part in it are the names in "forked_by". */
bool approval_is_open_to(const Sandbox *sandbox, const json_t *key) {
    const char *id;
    const json_t *unused;
    json_object_foreach(json_object_get(sandbox->spec.json, "forked_by"), id, unused)
        if (key_descends_from(key, id))
            return false;
    return !key_descends_from(key, json_text(sandbox->spec.json, "key"));
}

int approvals_note_fork(json_t *spec, const char *key, Error *err) {
    if (!*key || streq(key, json_text(spec, "key")) ||
        json_object_get(json_object_get(spec, "forked_by"), key))
        return 0;
    json_object_update_missing_new(spec, json_pack("{s{}}", "forked_by"));
    json_t *keys = json_object_get(spec, "forked_by");
    if (json_object_size(keys) == MAX_FORKING_KEYS)
        return fail(err, ERR_LIMIT_REACHED,
                    "%d keys have forked this sandbox's parents; fork it with one of those",
                    MAX_FORKING_KEYS);
    json_object_set_new(keys, key, json_true());

    /* This key may have given some of them, which would now approve its own requests. */
    json_object_del(spec, "answers");
    return 0;
}
