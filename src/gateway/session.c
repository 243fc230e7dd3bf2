#include "gateway/session.h"

#include "base/alloc.h"
#include "crypto/primitives.h"
#include "gateway/approval.h"
#include "gateway/budget.h"
#include "gateway/credentials/vault_calls.h"
#include "secret/known_hosts.h"

enum {
    MAX_FETCHES = 8
};

/* With a NULL `user`, for any user. */
static const Destination *find_destination(const Flow *flow, const Credential *credential, const char *user) {
    const Destination *best = NULL;
    if (!credential_is_usable(credential, &flow->gateway->policy))
        return NULL;
    FOR_EACH_OF(destination, credential->destinations.items, credential->destinations.count)
        if (destination->protocol == flow->protocol &&
            destination_covers_host(destination, &flow->host, flow->port) &&
            (!user || streq(destination->argument, user)) &&
            (!best || pattern_specificity(&destination->pattern) > pattern_specificity(&best->pattern)))
            best = destination;
    return best;
}

/* One that has expired comes last. Names break a tie, so that a restarted gateway chooses the same. */
static const Credential *find_best(const Flow *flow, const char *user) {
    const Credential *best = NULL;
    unsigned best_rank = 0;
    FOR_EACH_OF(credential, flow->gateway->credentials.items, flow->gateway->credentials.count) {
        const Destination *destination = find_destination(flow, credential, user);
        if (!destination)
            continue;
        unsigned rank =
            (clock_wall() < credential->expires ? 1U << 16 : 0) | pattern_specificity(&destination->pattern);
        if (!best || rank > best_rank || (rank == best_rank && strcmp(credential->name, best->name) < 0)) {
            best = credential;
            best_rank = rank;
        }
    }
    return best;
}

int session_choose_secret(Session *session, Str user, Error *err) {
    Flow *flow = session->flow;
    session->user = str_dup(user);
    session->began = clock_now();
    flow->session = session;

    const Credential *chosen = find_best(flow, session->user), *other = chosen ? NULL : find_best(flow, NULL);
    if (other)
        return fail(err, -EACCES, "the sandbox has no secret for the user \"%.*s\" at %s:%u; sign in as %s",
                    STR_ARG(user), flow->host.name, flow->port,
                    find_destination(flow, other, NULL)->argument);
    if (!chosen)
        return fail(err, -EACCES, "the secret for %s:%u has been withdrawn", flow->host.name, flow->port);
    STR_COPY(session->secret, str_from(chosen->name));
    return credential_check_expiry(chosen, err);
}

/* A secret that has only been given a new value keeps its connections. */
static int find_secret(const Session *session, Credential **ret, Error *err) {
    const Flow *flow = session->flow;
    Credential *secret =
        credentials_find(&flow->gateway->credentials, &flow->gateway->policy, session->secret);
    if (!secret || !find_destination(flow, secret, session->user) ||
        credential_check_expiry(secret, NULL) < 0)
        return fail(err, -EACCES,
                    "the secret %s, which this connection signed in with, has expired or been withdrawn",
                    session->secret);
    if ((session->is_unverified && !secret->tls_is_optional) ||
        (buf_len(&session->host_key) > 0 &&
         !pins_have_key(secret->host_keys, &flow->host, flow->port, buf_str(&session->host_key))))
        return fail(err, -EACCES, "the secret %s no longer trusts the server of this connection",
                    session->secret);
    *ret = secret;
    return 0;
}

int session_get_secret(Session *session, const Credential **ret, Error *err) {
    Gateway *gateway = session->flow->gateway;
    for (unsigned step = 0; step < MAX_FETCHES; step++) {
        Credential *secret;
        TRY(fiber_maybe_yield());
        TRY(find_secret(session, &secret, err));
        TRY(credential_check_vault(gateway, secret, err));
        if (!secret->public_key && (!secret->value || secret->fresh_until < session->began)) {
            TRY(credential_fetch(gateway, secret, err));
        } else if (!credential_report_use(gateway, secret)) {
            *ret = secret;
            return 0;
        }
    }
    return fail(err, -EIO, "the secret %s keeps changing; try again", session->secret);
}

Verdict session_judge(const Session *session, Operation operation) {
    const Flow *flow = session->flow;
    return policy_judge(&flow->gateway->policy,
                        &(PolicyQuery){&flow->host, flow->port, .operation = &operation});
}

static int judge(Session *session, const Permit *permit, Verdict *ret, Buf *missing_rule, Error *err) {
    const Flow *flow = session->flow;
    const PolicyQuery query = {&flow->host, flow->port, .push = permit->push,
                               .operation = &(Operation){permit->kind, permit->text}};
    *ret = policy_judge(&flow->gateway->policy, &query);

    /* Once on, it stays on. Or a client could turn it off by asking for another database, even in vain. */
    session->logs_statements |= ret->logs_statements;
    return ret->action == ACTION_DENY ? verdict_explain(ret, &query, missing_rule, err) : 0;
}

/* As over HTTP, approving a connection approves all that follows, unless a rule has conditions on that. */
static bool needs_approval(const Session *session, const Permit *permit, const Verdict *verdict) {
    return verdict->action == ACTION_ASK && !permit->is_approved &&
           (!session->flow->is_approved || verdict->condition);
}

/* The key under which a record or an approval has the operation's text. */
static const char *key_of(const Permit *permit) {
    static const char *const keys[] = {
        [OPERATION_COMMAND] = "command", [OPERATION_FORWARD] = "forward", [OPERATION_DATABASE] = "database"};
    return keys[permit->kind];
}

static Str text_of(const Permit *permit) {
    return str_from(permit->text ?: "*");
}

/* What is asked for is also the body, which is what an approver is shown. */
static json_t *describe(const Session *session, const Permit *permit, Str rule) {
    _buf_ Buf method = {}, body = {};
    buf_append_upper(&method, str_from(protocol_names[session->flow->protocol]));
    if (session->user)
        buf_printf(&body, "user: %s\n", session->user);
    if (key_of(permit))
        buf_printf(&body, "%s: %s\n", key_of(permit), text_of(permit).ptr);
    json_t *description =
        json_pack("{ss, so, s[s*], sI, so, so}", "method", buf_cstr(&method), "rule", audit_text(rule),
                  "secrets", session->user ? session->secret : NULL, "body_size", (json_int_t)buf_len(&body),
                  "body", json_lossy(buf_str(&body)), "operation", json_string(sha256(buf_str(&body)).hex));
    if (permit->push)
        json_object_update_new(description, git_push_describe(permit->push, SIZE_MAX));
    return description;
}

AuditRecord session_begin_record(const Session *session, const Permit *permit, const char *kind) {
    AuditRecord record = flow_begin_record(session->flow, kind);
    audit_record_text(&record, "protocol", str_from(protocol_names[session->flow->protocol]));
    if (session->user)
        audit_record_text(&record, "user", str_from(session->user));
    if (key_of(permit))
        audit_record_statement(&record, key_of(permit), text_of(permit), false);
    return record;
}

static void describe_git(const Permit *permit, AuditRecord *record) {
    GitCommand git = permit->kind == OPERATION_COMMAND ? git_parse_command(text_of(permit)) : (GitCommand){};
    if (git.service == GIT_NONE)
        return;
    str_strip_suffix(&git.repository, STR(".git"));
    _free_ char *path = xasprintf("/%.*s", (int)git.repository.len, git.repository.ptr);
    audit_record_text(record, "git", str_from(path));
    if (permit->push)
        audit_record_fields(record, git_push_describe(permit->push, AUDIT_MAX_REFS));
}

/* Adds the deciding rule and any approval to `fields`. */
static int authorize(Session *session, Permit *permit, json_t *fields, Buf *missing_rule, Error *err) {
    Flow *flow = session->flow;
    Verdict verdict;
    int r = judge(session, permit, &verdict, missing_rule, err);
    if (verdict.rule)
        json_object_set_new(fields, "rule", audit_text(str_from(verdict.rule->text)));
    TRY(r);

    /* From here on, a change of policy sees it. */
    bool must_ask = verdict.rule && needs_approval(session, permit, &verdict);
    permit->is_approved = must_ask;
    permit->is_listed = true;
    LIST_INSERT_HEAD(&session->permits, permit, link);
    if (must_ask) {
        TRY(approval_ask(flow, NULL, describe(session, permit, str_from(verdict.rule->text)), fields, err));
        flow->is_approved |= permit->kind == OPERATION_SIGN_IN || permit->kind == OPERATION_DATABASE;
    }
    return budget_begin(flow->gateway, 0, err);
}

static void unlist(Permit *permit) {
    if (permit->is_listed)
        LIST_REMOVE(permit, link);
    permit->is_listed = permit->is_approved = false;
}

int session_request(Session *session, Permit *permit, Operation operation, Error *err) {
    char *text = operation.text ? xstrdup(operation.text) : NULL;
    permit_release(permit);
    permit->kind = operation.kind;
    permit->text = text;
    session->flow->session = session;

    _buf_ Buf missing_rule = {};
    json_auto_t *fields = json_pack("{ss}", "verdict", "allow");
    int r = authorize(session, permit, fields, &missing_rule, err);
    if (r < 0)
        unlist(permit);
    if (r < 0 && r != -EACCES)
        return r;
    if (r < 0)
        json_object_update_new(fields, refusal_fields(err, buf_str(&missing_rule)));
    else if (session->user)
        json_object_set_new(fields, "secret", json_string(session->secret));

    AuditRecord record = session_begin_record(session, permit, "request");
    describe_git(permit, &record);
    audit_record_fields(&record, TAKE(fields));
    TRY(flow_write_record(session->flow, &record, r < 0 ? NULL : err));
    session->has_logged_refusal = r < 0;
    return r < 0 ? rate_limit_wait(&session->flow->gateway->cheap_events) ?: r : 0;
}

void permit_release(Permit *permit) {
    unlist(permit);
    free(TAKE(permit->text));
}

int session_recheck(Session *session, Error *err) {
    const Permit *permit;
    if (session->secret[0])
        TRY(find_secret(session, &(Credential *){NULL}, err));
    LIST_FOREACH(permit, &session->permits, link) {
        Verdict verdict;
        TRY(judge(session, permit, &verdict, NULL, err));
        if (needs_approval(session, permit, &verdict))
            return fail(err, -EACCES,
                        "the policy has changed, and this connection now needs approval; connect again");
    }
    return 0;
}

int session_end(Session *session, int result) {
    session->flow->session = NULL;
    free(session->user);
    buf_free(&session->host_key);
    return result == -EACCES && session->has_logged_refusal ? 0 : result;
}
