#include "api/e2b/monitoring.h"

#include "api/e2b/sandboxes.h"
#include "guest_client/system.h"
#include "service/audit.h"
#include "service/guest.h"

enum {
    MAX_LINES = 1000
};

static void add_record(json_t *reply, json_t *record) {
    _buf_ Buf line = {};
    const char *level = streq(json_text(record, "verdict"), "deny") ? "warn" : "info",
               *time = json_text(record, "time"), *kind = json_text(record, "kind");
    json_object_del(record, "hash");
    json_object_update_new(record,
                           json_pack("{ss, ss, ss}", "level", level, "logger", "airlock", "message", kind));
    json_append(&line, record);
    json_array_append_new(json_object_get(reply, "logs"),
                          json_pack("{ss, ss}", "timestamp", time, "line", buf_cstr(&line)));
    json_array_append_new(
        json_object_get(reply, "logEntries"),
        json_pack("{ss, ss, ss, s{}}", "timestamp", time, "level", level, "message", kind, "fields"));
}

int e2b_get_logs(Request *request, Error *err) {
    json_auto_t *reply = json_pack("{s[], s[]}", "logs", "logEntries");
    _audit_stream_ AuditStream *stream = NULL;
    uint64_t start = 0, limit = MAX_LINES;
    TRY(query_number(request, "start", &start, err));
    TRY(query_number(request, "limit", &limit, err));
    const AuditQuery query = {.since = timestamp_of(MIN(start, NEVER / MSEC) * MSEC)};
    TRY(service_open_audit(&request->caller, request_id(request), &query, &stream, err));
    for (uint64_t count = 0; count < MIN(limit, MAX_LINES); count++) {
        json_auto_t *record = NULL;
        if (TRY(audit_stream_next(stream, &record, err)) == 0)
            break;
        add_record(reply, record);
    }
    return respond(request, 200, TAKE(reply));
}

typedef struct {
    const SandboxInfo *sandbox;
    uint64_t start, end; /* seconds since 1970 */
    json_t *found;
} SampleSearch;

static void append_if_selected(void *context, const GuestSample *sample) {
    static const char *const names[] = {
        [SAMPLE_CPU] = "cpuUsedPct",         [SAMPLE_MEMORY_USED] = "memUsed",
        [SAMPLE_MEMORY_CACHED] = "memCache", [SAMPLE_MEMORY_TOTAL] = "memTotal",
        [SAMPLE_DISK_USED] = "diskUsed",     [SAMPLE_DISK_TOTAL] = "diskTotal",
    };
    const SampleSearch *search = context;
    Timestamp time = timestamp_of(sample->time);
    uint64_t seconds = sample->time / SEC;

    /* A fork's memory also holds the samples that its parent took. */
    if (seconds < search->start || seconds > search->end ||
        strcmp(time.text, search->sandbox->created.text) < 0)
        return;
    json_t *description = json_pack("{ss, sI, sI}", "timestamp", time.text, "timestampUnix",
                                    (json_int_t)seconds, "cpuCount", (json_int_t)search->sandbox->size.cpus);
    for (SampleItem item = 0; item < SAMPLE_ITEMS; item++) {
        json_int_t value = (json_int_t)sample->values[item];
        json_object_set_new(description, names[item],
                            item == SAMPLE_CPU ? json_real((double)value / 10) : json_integer(value));
    }
    json_array_append_new(search->found, description);
}

int e2b_get_metrics(Request *request, Error *err) {
    _sandbox_info_ SandboxInfo sandbox = {};
    _guest_ GuestHandle *guest = NULL;
    json_auto_t *found = json_array();
    SampleSearch search = {&sandbox, .end = INT64_MAX, .found = found};
    TRY(query_number(request, "start", &search.start, err));
    TRY(query_number(request, "end", &search.end, err));
    TRY(e2b_find_sandbox(request, &sandbox, err));
    if (sandbox.is_running) {
        TRY(service_open_guest(&request->caller, sandbox.id, GUEST_OBSERVE, &guest, err));
        TRY(guest_list_samples(guest_channel(guest), append_if_selected, &search, err));
    }
    return respond(request, 200, TAKE(found));
}
