#include "gateway/http/authorize.h"

#include "crypto/primitives.h"
#include "gateway/approval.h"
#include "gateway/http/normalize.h"
#include "http/method_override.h"
#include "http/url.h"
#include "protocol/audit_record.h"

#define BODY_WAIT (5 * MINUTE)

/* A gRPC client may be streaming, and send no more until it gets a response. */
#define STREAM_WAIT (3 * SEC)

static PolicyQuery query_of(const Exchange *exchange) {
    return (PolicyQuery){&exchange->flow->host, exchange->flow->port,
                         exchange->request,     exchange->is_push ? &exchange->push : NULL,
                         &exchange->overrides,  exchange->only_downloads};
}

/* Approving a connection approves its requests too, unless a rule has conditions on them. */
static bool needs_approval(const Exchange *exchange, const Verdict *verdict) {
    return verdict->action == ACTION_ASK && (!exchange->flow->is_approved || verdict->condition);
}

/* Whether a method override in the body could change the verdict, or what the approver should be shown. */
static bool method_matters(const Exchange *exchange) {
    const Policy *policy = &exchange->flow->gateway->policy;
    if (!overrides_may_be_in_body(exchange->request, STR("")))
        return false;
    PolicyQuery query = query_of(exchange);
    Verdict verdict = policy_judge(policy, &query);
    if (verdict.action != ACTION_ALLOW)
        return verdict.action == ACTION_ASK && needs_approval(exchange, &verdict);
    query.body = &(Overrides){.unreadable = "it has not been read"};
    return verdict.condition && policy_judge(policy, &query).action != ACTION_ALLOW;
}

static int read_push(Exchange *exchange, Error *err) {
    exchange->is_push = true;
    if (http_field(exchange->request, STR("Content-Encoding")).ptr) {
        exchange->push.unreadable = "it is compressed";
        return 0;
    }
    for (usec_t deadline = after(BODY_WAIT);
         !git_parse_push(buf_str(&exchange->body), exchange->has_whole_body, &exchange->push);) {
        if (clock_now() >= deadline)
            return fail(err, -ETIMEDOUT, "the commands of the push did not come");
        TRY(exchange_read_body(exchange, buf_len(&exchange->body), deadline, err));
    }
    return 0;
}

/* One that is too long or too slow to be read counts as an upload. */
static int read_lfs_batch(Exchange *exchange, Error *err) {
    const HttpHead *request = exchange->request;
    const Flow *flow = exchange->flow;
    if (git_service(request->method, url_path(request->target), url_query(request->target), &(Str){}) !=
            GIT_LFS_BATCH ||
        !policy_judge_connection(&flow->gateway->policy, &flow->host, flow->port).condition)
        return 0;
    TRY(exchange_read_body(exchange, GIT_MAX_LFS_BATCH, after(BODY_WAIT), err));
    exchange->only_downloads =
        exchange->has_whole_body && git_batch_only_downloads(request, buf_str(&exchange->body));
    return 0;
}

static void describe_body(const Exchange *exchange, json_t *description) {
    Str body = buf_str(&exchange->body);
    bool is_shown = exchange->has_whole_body && body.len <= APPROVAL_MAX_BODY;
    json_object_set_new(description, "body_size",
                        exchange->has_whole_body        ? json_integer((json_int_t)body.len)
                        : exchange->request->has_length ? json_integer((json_int_t)exchange->request->length)
                                                        : json_null());
    _buf_ Buf encoded = {};
    if (is_shown && str_is_utf8(body) && !str_has(body, '\0')) {
        json_object_set_new(description, "body", json_lossy(body));
    } else if (is_shown) {
        base64_encode(&encoded, body);
        json_object_set_new(description, "body_base64", json_string(buf_cstr(&encoded)));
    }
}

/* The other methods and paths that a server might take the request to have. */
static json_t *describe_overrides(const Exchange *exchange) {
    const HttpHead *request = exchange->request;
    Strv lists[2] = {};
    json_t *overrides = json_array();
    http_list_methods(request, &lists[0]);
    overrides_list(&exchange->overrides, &lists[0]);
    http_list_paths(request, &lists[1]);
    FOR_EACH(list, lists) {
        for (size_t i = 1; i < list->count; i++)
            json_array_append_new(overrides, json_lossy(str_from(list->items[i])));
        strv_free(list);
    }
    return overrides;
}

static json_t *describe(const Exchange *exchange) {
    const Flow *flow = exchange->flow;
    const HttpHead *request = exchange->request;
    json_t *headers = json_array(), *secrets = json_array();
    FOR_EACH_OF(field, request->fields, request->n_fields)
        json_array_append_new(headers,
                              json_pack("[o, o]", json_lossy(field->name), json_lossy(field->value)));
    Injection injection = injection_plan(&flow->gateway->credentials, &flow->gateway->policy, &flow->host,
                                         flow->port, request, &exchange->overrides);
    for (size_t i = 0; i < injection.count && flow->guest.tls && !injection.is_withheld; i++)
        json_array_append_new(secrets, json_string(injection.items[i].credential->name));

    _buf_ Buf path = {};
    url_escape_others(&path, url_path(request->target));
    json_t *description =
        json_pack("{so, ss, so, so, so, so}", "method", json_lossy(request->method), "path", buf_cstr(&path),
                  "query", json_lossy(url_query(request->target)), "headers", headers, "secrets", secrets,
                  "rule", audit_text(buf_str(&exchange->rule)));
    json_object_update_new(description, git_push_describe(&exchange->push, SIZE_MAX));
    json_object_set_new(description, "overrides", describe_overrides(exchange));
    describe_body(exchange, description);
    return description;
}

static int ask(Exchange *exchange, Error *err) {
    const HttpHead *request = exchange->request;
    exchange->approval = json_object();
    if (request->length <= APPROVAL_MAX_BODY) {
        bool is_stream = http_is_grpc(request) && !request->has_length;
        TRY(exchange_read_body(exchange, APPROVAL_MAX_BODY, after(is_stream ? STREAM_WAIT : BODY_WAIT), err));
        if (!is_stream && !exchange->has_whole_body && buf_len(&exchange->body) <= APPROVAL_MAX_BODY)
            return fail(err, -EACCES,
                        "the request needs approval, and its body did not come; send it at once");
    }
    return approval_ask(exchange->flow, exchange->guest, describe(exchange), exchange->approval, err);
}

int exchange_authorize(Exchange *exchange, Error *err) {
    Flow *flow = exchange->flow;
    const Policy *policy = &flow->gateway->policy;
    if (flow->refuses_all)
        return fail(err, -EACCES, "%s", flow->denial.message);
    exchange->wants_websocket = TRY(request_normalize(
        exchange->request, (DialTarget){&flow->host, flow->port, flow->guest.tls != NULL}, err));
    if (git_may_push(exchange->request) &&
        !policy_judge_connection(policy, &flow->host, flow->port).is_closed)
        TRY(read_push(exchange, err));
    TRY(read_lfs_batch(exchange, err));
    if (method_matters(exchange))
        TRY(exchange_read_overrides(exchange, err));

    const PolicyQuery query = query_of(exchange);
    Verdict verdict = policy_judge(policy, &query);
    if (verdict.rule)
        buf_append(&exchange->rule, str_from(verdict.rule->text));
    if (verdict.action == ACTION_DENY)
        return verdict_explain(&verdict, &query, &exchange->missing_rule, err);
    exchange->is_authorized = true;
    return needs_approval(exchange, &verdict) ? ask(exchange, err) : 0;
}

int exchange_recheck_policy(Exchange *exchange, Error *err) {
    if (!exchange->is_authorized)
        return 0;
    const PolicyQuery query = query_of(exchange);
    Verdict verdict = policy_judge(&exchange->flow->gateway->policy, &query);
    if (verdict.action == ACTION_DENY) {
        buf_clear(&exchange->rule);
        return verdict_explain(&verdict, &query, &exchange->missing_rule, err);
    }
    if (needs_approval(exchange, &verdict) && !exchange->approval)
        return fail(err, -EACCES,
                    "the policy has changed, and this request now needs approval; send it again");
    if (!exchange->has_read_overrides && !exchange->status && method_matters(exchange))
        return fail(err, -EACCES,
                    "the policy has changed, and this request's body must now be checked; send it again");
    return 0;
}
