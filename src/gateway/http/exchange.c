#include "gateway/http/exchange.h"

#include "gateway/http/refusal.h"
#include "http/url.h"
#include "protocol/audit_record.h"

enum {
    MAX_RECORDED_REFS = 8,
    MAX_HELD = 128 * MIB,
};

#define BODY_WAIT (5 * MINUTE)

static size_t held_in_all;

static void exchange_free(Exchange *exchange) {
    held_in_all -= exchange->held;
    overrides_free(&exchange->overrides);
    buf_free(&exchange->body);
    buf_free(&exchange->cure);
    strv_free(&exchange->push.refs);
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
    Strv refs = {exchange->push.refs.items, MIN(exchange->push.refs.count, MAX_RECORDED_REFS)};
    if (refs.count > 0)
        audit_record_fields(record, json_pack("{so}", "refs", json_from_strv(&refs)));
}

/* The query stays out of the log. */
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
    if (held_in_all > MAX_HELD)
        return "128 MiB of such bodies are under way already";
    return clock_now() >= deadline ? "it did not come within 5 minutes" : NULL;
}

int exchange_read_overrides(Exchange *exchange, Error *err) {
    exchange->has_sought_overrides = true;
    for (usec_t deadline = after(BODY_WAIT); !exchange->has_whole_body;) {
        /* A stream of JSON messages may wait for an answer, and its first bytes show that it is no object. */
        if (!overrides_may_be_in_body(exchange->request, str_head(buf_str(&exchange->body), KIB)) ||
            (exchange->overrides.unreadable = why_not_held(exchange, deadline)))
            return 0;
        TRY(exchange_read_body(exchange, buf_len(&exchange->body), deadline, err));
        held_in_all += buf_len(&exchange->body) - exchange->held;
        exchange->held = buf_len(&exchange->body);
    }
    return overrides_read_body(exchange->request, buf_str(&exchange->body), &exchange->overrides);
}

static int run(void *exchange, Error *err) {
    TRY(exchange_admit(exchange, err));
    return exchange_forward(exchange, err);
}

static void refuse(Exchange *exchange, unsigned status, const Error *why) {
    json_t *fields = refusal_fields(why, buf_str(&exchange->cure));
    if (!exchange->status)
        json_object_set_new(fields, "status", json_integer(status));
    AuditRecord record = exchange_begin_record(exchange, "request");
    audit_record_fields(&record, fields);
    exchange_record_decision(exchange, &record);
    flow_write_record(exchange->flow, &record, NULL);
    if (!exchange->status && rate_limit_wait(&exchange->flow->gateway->cheap_events) == 0)
        refusal_answer(exchange, status, why);
    else
        exchange->guest->type->abort(exchange->guest, false);
}

static void record_response(const Exchange *exchange, const char *trouble) {
    AuditRecord record = exchange_begin_record(exchange, "response");
    audit_record_number(&record, "status", exchange->status ?: 502);
    audit_record_number(&record, "bytes_up", exchange->up);
    audit_record_number(&record, "bytes_down", exchange->down);
    if (trouble)
        audit_record_text(&record, "error", str_from(trouble));
    audit_writer_queue(&exchange->flow->gateway->audit, &record);
}

static void conclude(Exchange *exchange, int result, const Error *why) {
    bool has_failed = result < 0 && !exchange->is_complete;
    const char *trouble = result == -ECANCELED ? "the client has gone" : why->message;
    if (result != -EACCES || exchange->status)
        record_response(exchange, has_failed ? trouble : NULL);
    if (result == -EACCES)
        refuse(exchange, 403, why);
    else if (has_failed && !exchange->status && result != -ECANCELED && result != -EAGAIN &&
             result != -ENODATA)
        refusal_answer(exchange, 502, why);
    else if (has_failed) /* Clients try again when a kept connection closes on them, and not after a 502. */
        exchange->guest->type->abort(exchange->guest, result == -EAGAIN);
}

void exchange_serve(void *flow, HttpStream *guest, HttpHead *request, int trouble, const Error *why) {
    _cleanup_(exchange_free) Exchange exchange = {
        .flow = flow,
        .guest = guest,
        .request = request,
        .passage = {.run = run, .check = exchange_check, .subject = &exchange},
        .has_whole_body = request->framing != HTTP_CHUNKED && request->length == 0,
    };
    Error err = {};
    if (trouble < 0)
        refuse(&exchange, trouble == ERR_HEADERS_TOO_LARGE ? 431 : 400, why);
    else
        conclude(&exchange, passage_run(&exchange.flow->gateway->passages, &exchange.passage, &err), &err);
}
