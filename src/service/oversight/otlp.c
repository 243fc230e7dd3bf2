#include "service/oversight/otlp.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/strv.h"
#include "service/oversight/state.h"
#include "service/oversight/web_client.h"

#define QUEUE_INTERVAL (2 * SEC)
#define RESOURCE                                                                                         \
    "\"resource\":{\"attributes\":[{\"key\":\"service.name\",\"value\":{\"stringValue\":\"airlock\"}},{" \
    "\"key\":\"service.version\",\"value\":{\"stringValue\":\"" AIRLOCK_VERSION "\"}}]}"
#define SCOPE "\"scope\":{\"name\":\"airlock\"}"

enum {
    SPAN_BATCH = 16 * KIB,
    MAX_SPAN_BATCHES = 250000,
    MAX_SPANS_IN_MEMORY = 64 * MIB, /* while the database is down */
    LOG_BATCH = 512 * KIB,          /* proxies often refuse a body of 1 MiB */

    /* From OTLP's definitions. */
    SPAN_KIND_SERVER = 2,
    STATUS_UNSET = 0,
    STATUS_ERROR = 2,
    SEVERITY_INFO = 9,
    SEVERITY_WARN = 13,
};

static bool is_id(Str text, size_t length) {
    bool is_zero = true;
    for (size_t i = 0; i < text.len; i++) {
        if (hex_digit(text.ptr[i]) < 0 || to_lower(text.ptr[i]) != text.ptr[i])
            return false;
        is_zero &= text.ptr[i] == '0';
    }
    return text.len == length && (!is_zero || length == 2);
}

/* VERSION-TRACE-PARENT-FLAGS. A later version may add more parts. */
TraceContext trace_context_parse(Str header) {
    TraceContext context = {.is_sampled = true};
    Str version, trace, parent, flags, rest;
    str_cut(header, '-', &version, &rest);
    str_cut(rest, '-', &trace, &rest);
    str_cut(rest, '-', &parent, &rest);
    bool has_more = str_cut(rest, '-', &flags, &rest);
    if (is_id(version, 2) && !str_equal(version, STR("ff")) && is_id(trace, 32) && is_id(parent, 16) &&
        is_id(flags, 2) && !(has_more && str_equal(version, STR("00")))) {
        STR_COPY(context.trace, trace);
        STR_COPY(context.parent, parent);
        context.is_sampled = hex_digit(flags.ptr[1]) & 1;
    } else {
        STR_COPY(context.trace, str_from(random_hex(16).text));
    }
    return context;
}

static json_t *any_value(const json_t *value) {
    if (json_is_string(value))
        return json_pack("{sO}", "stringValue", value);
    if (json_is_integer(value))
        return json_pack("{so}", "intValue", json_sprintf("%lld", json_integer_value(value)));
    if (json_is_boolean(value) || json_is_real(value))
        return json_pack("{sO}", json_is_real(value) ? "doubleValue" : "boolValue", value);
    _buf_ Buf text = {};
    json_append(&text, value);
    return json_pack("{ss}", "stringValue", buf_cstr(&text));
}

static void add_attributes(json_t *list, const char *prefix, json_t *object) {
    const char *key;
    const json_t *value;
    json_object_foreach(object, key, value)
        if (!json_is_null(value))
            json_array_append_new(list,
                                  json_pack("{ss+, so}", "key", prefix, key, "value", any_value(value)));
}

static json_t *nanoseconds(usec_t time) {
    return json_sprintf("%" PRIu64 "000", time);
}

static void append_item(Buf *list, json_t *item) {
    buf_append(list, buf_len(list) ? STR(",") : STR(""));
    json_append(list, item);
    json_decref(item);
}

/* Only a caller who has signed in is traced, or a stranger could fill the queue. */
void otlp_add_span(const Caller *caller, const ApiSpan *span) {
    Oversight *oversight = caller->service ? oversight_of(caller->service) : NULL;
    if (!oversight || !(caller->role & MAY_READ) || !service_config(caller->service)->otlp.endpoint ||
        service_config(caller->service)->store.is_fleets || buf_len(&oversight->spans) > MAX_SPANS_IN_MEMORY)
        return;
    const TraceContext context = trace_context_parse(span->traceparent);
    if (!context.is_sampled)
        return;
    json_t *attributes = json_array();
    json_auto_t *fields =
        json_pack("{so, ss, si, ss, ss, so*}", "http.request.method", json_sanitized(span->method),
                  "http.route", span->route, "http.response.status_code", span->status, "airlock.tenant",
                  caller->tenant, "airlock.by", caller_name(caller), "airlock.sandbox",
                  span->sandbox ? json_sanitized(str_head(str_from(span->sandbox), 100)) : NULL);
    add_attributes(attributes, "", fields);
    append_item(&oversight->spans,
                json_pack("{ss, ss, ss*, so, si, so, so, so, s{si}}", "traceId", context.trace, "spanId",
                          random_hex(8).text, "parentSpanId", *context.parent ? context.parent : NULL, "name",
                          json_sprintf("%.*s %s", STR_ARG(span->method), span->route), "kind",
                          SPAN_KIND_SERVER, "startTimeUnixNano", nanoseconds(span->start), "endTimeUnixNano",
                          nanoseconds(clock_wall()), "attributes", attributes, "status", "code",
                          span->status >= 500 ? STATUS_ERROR : STATUS_UNSET));
    cond_broadcast(&oversight->has_spans);
}

void otlp_queue_spans(Service *service) {
    Oversight *oversight = oversight_of(service);
    Buf batch = {};
    buf_move(&batch, &oversight->spans);
    if (buf_len(&batch) > 0 && backend_queue_spans(service, buf_cstr(&batch), MAX_SPAN_BATCHES, NULL) < 0) {
        buf_append(&oversight->spans, buf_len(&oversight->spans) ? STR(",") : STR(""));
        buf_move(&oversight->spans, &batch);
    }
    buf_free(&batch);
}

static int keep_queueing(Service *service) {
    Oversight *oversight = oversight_of(service);
    for (;;) {
        while (buf_len(&oversight->spans) == 0)
            TRY(cond_wait(&oversight->has_spans, NEVER));
        for (usec_t due = after(QUEUE_INTERVAL);
             buf_len(&oversight->spans) < SPAN_BATCH && clock_now() < due;)
            TRY(cond_wait(&oversight->has_spans, due) == -ECANCELED ? -ECANCELED : 0);
        otlp_queue_spans(service);
        TRY(fiber_sleep(buf_len(&oversight->spans) > 4 * SPAN_BATCH ? QUEUE_INTERVAL / 10 : 0));
    }
}

static void run_queueing(void *service) {
    keep_queueing(service);
}

void otlp_start(Service *service) {
    if (service_config(service)->otlp.endpoint)
        fiber_spawn(&oversight_of(service)->tasks, run_queueing, service);
}

static int post(WebClient *client, const char *signal, Str body, WebResponse *ret, Error *err) {
    const OtlpConfig *config = &service_config(client->service)->otlp;
    _free_ char *url = xasprintf("%s/v1/%s", config->endpoint, signal);
    _head_ HttpHead request = {STR("POST")};
    const char *name;
    const json_t *value;
    json_object_foreach(config->headers, name, value)
        http_add_field(&request, str_from(name), json_str(value));
    http_set_field(&request, STR("Content-Type"), STR("application/json"));
    TRY(web_client_send(client, url, &request, body, ret, err));
    return ret->status / 100 == 2
               ? 0
               : fail(err, ERR_UNAVAILABLE,
                      "the collector answered %u to %s; check its log, and `otlp` in config.yaml",
                      ret->status, signal);
}

typedef struct {
    Lane *lane;
    WebClient client;
    const char *signal, *opening; /* the JSON before a list of items */
    uint64_t dropped;
    Error why;
} Export;

/* OTLP has a client give up on most errors. But a wrong URL or a wrong token can be corrected, and a batch
 * mixes tenants. So one that is refused is sent in halves, and only an item that is refused alone is dropped.
 */
static int send_items(Export *export, char *const *items, size_t count) {
    _buf_ Buf body = {};
    buf_append(&body, str_from(export->opening));
    for (size_t i = 0; i < count; i++)
        buf_printf(&body, "%s%s", i ? "," : "", items[i]);
    buf_append(&body, STR("]}]}]}"));
    for (;;) {
        _web_response_ WebResponse response = {};
        Error why = {};
        int r = post(&export->client, export->signal, buf_str(&body), &response, &why);
        if (r == 0)
            return 0;
        if (response.status == 400 || response.status == 413) {
            export->why = why;
            break;
        }
        TRY(lane_note_failure(export->lane, error_message(r, &why), response.retry_after));
    }
    if (count > 1)
        return send_items(export, items, count / 2)
                   ?: send_items(export, items + count / 2, count - count / 2);
    export->dropped++;
    return 0;
}

static int send_batch(Export *export, const Strv *items) {
    export->dropped = 0;
    TRY(send_items(export, items->items, items->count));
    return lane_note_done(export->lane, export->dropped, export->dropped ? export->why.message : "");
}

static void export_free(Export *export) {
    web_client_close(&export->client);
}

static json_t *log_record_of(json_t *record, usec_t sealed) {
    bool is_refusal = streq(json_text(record, "verdict"), "deny");
    json_t *attributes = json_array();
    add_attributes(attributes, "airlock.", record);
    return json_pack("{so, so, si, ss, ss+, so, so}", "timeUnixNano",
                     nanoseconds(timestamp_parse(json_text(record, "time")) ?: sealed),
                     "observedTimeUnixNano", nanoseconds(sealed), "severityNumber",
                     is_refusal ? SEVERITY_WARN : SEVERITY_INFO, "severityText", is_refusal ? "WARN" : "INFO",
                     "eventName", "airlock.", json_text(record, "kind"), "body", any_value(record),
                     "attributes", attributes);
}

static int export_logs(Subscriber *subscriber) {
    _lane_ Lane lane = lane_open(subscriber, "logs");
    _cleanup_(export_free)
        Export export = {&lane, WEB_CLIENT(subscriber->service, true), "logs",
                         "{\"resourceLogs\":[{" RESOURCE ",\"scopeLogs\":[{" SCOPE ",\"logRecords\":["};
    for (;;) {
        _strv_ Strv items = {};
        size_t size = 0;
        for (json_t *record; size < LOG_BATCH && TRY(lane_next(&lane, &record)); json_decref(record)) {
            _buf_ Buf item = {};
            append_item(&item, log_record_of(record, feed_reader_time(&lane.feed)));
            strv_add(&items, buf_str(&item));
            size += buf_len(&item);
        }
        TRY(items.count > 0 ? send_batch(&export, &items) : lane_wait(&lane));
    }
}

static int export_traces(Subscriber *subscriber) {
    _lane_ Lane lane = lane_open(subscriber, "traces");
    _cleanup_(export_free)
        Export export = {&lane, WEB_CLIENT(subscriber->service, true), "traces",
                         "{\"resourceSpans\":[{" RESOURCE ",\"scopeSpans\":[{" SCOPE ",\"spans\":["};
    for (;;) {
        json_auto_t *rows = NULL, *ids = json_array();
        _strv_ Strv items = {};
        backend_list_spans(subscriber->service, &rows, NULL);
        for (size_t i = 0, size = 0; i < json_array_size(rows) && size < LOG_BATCH; i++) {
            Str spans = json_str(json_object_get(json_array_get(rows, i), "spans"));
            strv_add(&items, spans);
            size += spans.len;
            json_array_append(ids, json_object_get(json_array_get(rows, i), "id"));
        }
        TRY(items.count > 0 ? send_batch(&export, &items) : 0);
        if (items.count == 0 || backend_remove_spans(subscriber->service, ids, NULL) < 0)
            TRY(fiber_sleep(QUEUE_INTERVAL));
    }
}

static void run_logs(void *subscriber) {
    export_logs(subscriber);
}

static void run_traces(void *subscriber) {
    export_traces(subscriber);
}

void otlp_export(Subscriber *subscriber) {
    _group_ FiberGroup lanes = {};
    if (!service_config(subscriber->service)->otlp.endpoint)
        return;
    fiber_spawn(&lanes, run_logs, subscriber);
    fiber_spawn(&lanes, run_traces, subscriber);
    fiber_group_wait_below(&lanes, 2, NEVER);
}
