/* The routes for a sandbox's traffic: its policy, the requests that wait for approval, and the audit logs. */
#include "service/policy.h"

#include "api/pagination.h"
#include "api/v1/v1.h"
#include "base/units.h"
#include "config/policy_file.h"
#include "http/url.h"
#include "service/audit.h"
#include "service/oversight/admin_log.h"

enum {
    MAX_LAST = 10000
};

int v1_get_policy(Request *request, Error *err) {
    json_t *policy;
    TRY(service_get_policy(&request->caller, request_id(request), &policy, err));
    return respond(request, 200, policy);
}

int v1_set_policy(Request *request, Error *err) {
    json_t *outcome;
    TRY(service_set_policy(&request->caller, request_id(request), request->json,
                           query_flag(request, "keep_key_limits"), &outcome, err));
    return respond(request, 200, outcome);
}

int v1_allow_rule(Request *request, Error *err) {
    json_t *rule, *outcome;
    TRY(json_extract(request->json, err, "{so !}", "rule", &rule));

    /* A record's "allow" is text, even where the rule has conditions. */
    json_auto_t *parsed = NULL;
    TRY(json_is_string(rule) ? policy_file_parse_rule(json_string_value(rule), &parsed, err) : 0);
    TRY(service_allow_rule(&request->caller, request_id(request), parsed ?: rule, &outcome, err));
    return respond(request, 200, outcome);
}

int v1_list_approvals(Request *request, Error *err) {
    json_t *list;
    TRY(service_list_approvals(&request->caller, NULL, &list, err));
    return respond_page(request, "approvals", list, "time", "id", err);
}

static int decide(Request *request, bool approves, Error *err) {
    const char *scope = "once";
    TRY(json_extract(request->json, err, "{s?s !}", "scope", &scope));
    if (!streq(scope, "once") && !streq(scope, "task"))
        return fail(err, -EINVAL, "there is no scope \"%.50s\"; give once or task", scope);
    return service_decide_approval(&request->caller, request_id(request),
                                   (ApprovalDecision){approves, streq(scope, "task")}, err);
}

int v1_approve(Request *request, Error *err) {
    return decide(request, true, err);
}

int v1_refuse(Request *request, Error *err) {
    return decide(request, false, err);
}

int v1_withdraw_answer(Request *request, Error *err) {
    return service_withdraw_answer(&request->caller, request_id(request), request->parameters.items[1], err);
}

static int parse_since(Str text, Timestamp *ret, Error *err) {
    /* Times in UTC compare as text, however many of their digits are given. */
    Str time = text;
    str_strip_suffix(&time, STR("Z"));
    if (time.len >= strlen("2026-01-01") && time.ptr[4] == '-' && str_is_word(time, "-:.") &&
        STR_COPY(ret->text, time))
        return 0;

    usec_t ago;
    if (parse_duration(text, &ago, NULL) < 0)
        return fail(err, -EINVAL, "\"%.*s\" is not a time; write it like 10m, or 2026-01-31T12:00:00Z",
                    STR_ARG(text));
    *ret = timestamp_of(clock_wall() - MIN(ago, clock_wall()));
    return 0;
}

static int parse_audit_query(const Request *request, AuditQuery *query, Error *err) {
    _buf_ Buf since = {}, host = {};
    if (url_query_get(request->head.target, STR("host"), &host))
        TRY(pattern_parse(buf_str(&host), &query->hosts, err));
    if (url_query_get(request->head.target, STR("since"), &since))
        TRY(parse_since(buf_str(&since), &query->since, err));
    return 0;
}

static int open_log(const Request *request, AuditQuery *query, AuditStream **ret, Error *err) {
    TRY(query_number(request, "after", &query->after, err));
    TRY(query_number(request, "last", &query->last, err));
    if (query->last > MAX_LAST)
        return fail(err, -EINVAL, "\"last\" is out of range; give up to %d", MAX_LAST);
    return service_open_audit(&request->caller, request_id(request), query, ret, err);
}

typedef enum {
    OF_SANDBOX,
    OF_ALL_SANDBOXES,
    OF_ADMINS,
} Records;

static int send_records(Request *request, Records which, Error *err) {
    json_auto_t *kinds = query_values(request, "kind"), *verdicts = query_values(request, "verdict");
    AuditQuery query = {.kinds = kinds, .verdicts = verdicts, .follows = query_flag(request, "follow")};
    _audit_stream_ AuditStream *stream = NULL;
    _buf_ Buf cursor = {};
    url_query_get(request->head.target, STR("after"), &cursor);
    TRY(parse_audit_query(request, &query, err));
    TRY(which == OF_SANDBOX ? open_log(request, &query, &stream, err)
                            : service_open_feed(&request->caller, buf_str(&cursor), which == OF_ADMINS,
                                                &query, &stream, err));
    TRY(respond_begin(request, STR(JSON_LINES)));
    for (json_t *record; TRY(audit_stream_next(stream, &record, err));)
        TRY(respond_line(request, record));
    return 0;
}

int v1_read_audit(Request *request, Error *err) {
    return send_records(request, OF_SANDBOX, err);
}

int v1_read_feed(Request *request, Error *err) {
    return send_records(request, OF_ALL_SANDBOXES, err);
}

int v1_read_admin_log(Request *request, Error *err) {
    return send_records(request, OF_ADMINS, err);
}

int v1_verify_admin_log(Request *request, Error *err) {
    json_t *result;
    TRY(service_verify_admin_log(&request->caller, &result, err));
    return respond(request, 200, result);
}

int v1_verify_audit(Request *request, Error *err) {
    json_t *result;
    TRY(service_verify_audit(&request->caller, request_id(request), &result, err));
    return respond(request, 200, result);
}
