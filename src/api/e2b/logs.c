/* A sandbox's logs are its audit records. */
#include "api/e2b/e2b.h"
#include "api/v1/v1.h"
#include "store/audit_log.h"

enum {
    MAX_LINES = 1000
};

static void add_record(json_t *answer, json_t *record) {
    _buf_ Buf line = {};
    const char *level = streq(json_text(record, "verdict"), "deny") ? "warn" : "info",
               *time = json_text(record, "time"), *kind = json_text(record, "kind");
    json_object_del(record, "hash");
    json_object_update_new(record,
                           json_pack("{ss, ss, ss}", "level", level, "logger", "airlock", "message", kind));
    json_append(&line, record);
    json_array_append_new(json_object_get(answer, "logs"),
                          json_pack("{ss, ss}", "timestamp", time, "line", buf_cstr(&line)));
    json_array_append_new(
        json_object_get(answer, "logEntries"),
        json_pack("{ss, ss, ss, s{}}", "timestamp", time, "level", level, "message", kind, "fields"));
}

int e2b_get_logs(Request *request, Error *err) {
    json_auto_t *row = NULL, *answer = json_pack("{s[], s[]}", "logs", "logEntries");
    uint64_t start = 0, limit = MAX_LINES;
    TRY(query_number(request, "start", &start, err));
    TRY(query_number(request, "limit", &limit, err));
    TRY(v1_find_sandbox_row(request, &row, err));
    _audit_reader_ AuditReader reader = {.fd = -1};
    TRY(audit_reader_open(json_text(row, "id"), &reader, err));
    Timestamp since = timestamp_of(MIN(start, NEVER / MSEC) * MSEC);
    while (json_array_size(json_object_get(answer, "logs")) < MIN(limit, MAX_LINES)) {
        json_auto_t *record = NULL;
        if (TRY(audit_reader_next(&reader, &record, err)) == 0)
            break;
        if (strcmp(json_text(record, "time"), since.text) >= 0)
            add_record(answer, record);
    }
    return respond(request, 200, TAKE(answer));
}
