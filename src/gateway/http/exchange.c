#include "gateway/http/exchange.h"

#include "http/url.h"
#include "protocol/audit_record.h"

enum {
    MAX_HELD = 128 * MIB,
};

#define BODY_WAIT (5 * MINUTE)

static size_t total_held;

void exchange_free(Exchange *exchange) {
    total_held -= exchange->held;
    overrides_free(&exchange->overrides);
    buf_free(&exchange->body);
    buf_free(&exchange->missing_rule);
    git_push_free(&exchange->push);
    strv_free(&exchange->secrets);
    buf_free(&exchange->rule);
    json_decref(exchange->approval);
}

static void describe_git(const Exchange *exchange, AuditRecord *record) {
    const HttpHead *request = exchange->request;
    Str repository;
    if (!git_service(request->method, url_path(request->target), url_query(request->target), &repository))
        return;
    audit_record_text(record, "git", repository);
    audit_record_fields(record, git_push_describe(&exchange->push, AUDIT_MAX_REFS));
}

/* The query is not logged, as it may hold credentials. */
AuditRecord exchange_begin_record(const Exchange *exchange, const char *kind) {
    const HttpHead *request = exchange->request;
    AuditRecord record = flow_begin_record(exchange->flow, kind);
    if (request->method.ptr) {
        audit_record_text(&record, "method", str_head(request->method, 64));
        audit_record_text(&record, "path", url_path(request->target));
    }
    if (url_path(request->target).len > AUDIT_MAX_TEXT)
        audit_record_fields(&record, json_pack("{sb}", "path_cut", true));
    if (streq(kind, "request"))
        describe_git(exchange, &record);
    return record;
}

void exchange_record_decision(const Exchange *exchange, AuditRecord *record) {
    if (buf_len(&exchange->rule) > 0)
        audit_record_text(record, "rule", buf_str(&exchange->rule));
    if (exchange->approval)
        audit_record_fields(record, json_incref(exchange->approval));
}

int exchange_read_body(Exchange *exchange, size_t limit, usec_t deadline, Error *err) {
    HttpStream *guest = exchange->guest;
    if (exchange->has_whole_body)
        return 0;
    if (http_field_lists(exchange->request, STR("Expect"), STR("100-continue")) &&
        guest->type->send_head(guest, &(HttpHead){.status = 100}) < 0)
        return fail(err, -EPIPE, "the client has gone");
    http_remove_field(exchange->request, STR("Expect"));
    exchange->has_whole_body =
        TRY(http_source_read_all(&guest->content, &exchange->body, limit, deadline, err));
    return 0;
}

static const char *why_not_held(const Exchange *exchange, usec_t deadline) {
    if (MAX(exchange->request->length, exchange->held) > OVERRIDE_MAX_BODY)
        return "it exceeds 32 MiB";
    if (total_held > MAX_HELD)
        return "128 MiB of such bodies are under way already";
    return clock_now() >= deadline ? "it did not come within 5 minutes" : NULL;
}

int exchange_read_overrides(Exchange *exchange, Error *err) {
    exchange->has_read_overrides = true;
    for (usec_t deadline = after(BODY_WAIT); !exchange->has_whole_body;) {
        /* Stop as soon as the first bytes rule out an override. The client of a JSON stream may send no
         * more until it gets a response. */
        if (!overrides_may_be_in_body(exchange->request, str_head(buf_str(&exchange->body), KIB)) ||
            (exchange->overrides.unreadable = why_not_held(exchange, deadline)))
            return 0;
        TRY(exchange_read_body(exchange, buf_len(&exchange->body), deadline, err));
        total_held += buf_len(&exchange->body) - exchange->held;
        exchange->held = buf_len(&exchange->body);
    }
    return overrides_read_body(exchange->request, buf_str(&exchange->body), &exchange->overrides);
}
