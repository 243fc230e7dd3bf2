/* Reads audit logs from the database, where each is a series of chunks of whole records. */
#include "service/audit.h"

#include <inttypes.h>

#include "control/control.h"
#include "control/sandbox_call.h"
#include "node/registry.h"
#include "store/audit_log.h"

#define FOLLOW_INTERVAL (200 * MSEC)
#define SHIP_TIMEOUT (5 * SEC)

struct AuditLog {
    Service *service;
    char id[SANDBOX_ID_SIZE];
    bool follows;
    AuditHead head;   /* of the records read so far */
    AuditHead stored; /* as the log's row had it when it was opened */
    bool is_broken;   /* a chunk does not continue the chain before it */

    json_t *chunks;
    size_t next_chunk, next_record;
    Str rest;
};

void backend_log_close(AuditLog *log) {
    if (log)
        json_decref(log->chunks);
    free(log);
}

/* So that a reader sees what has happened up to its request. A node that does not answer is no reason to show
 * nothing. */
static void ask_for_records(const Caller *caller, const char *id) {
    json_auto_t *row = NULL;
    _node_call_ NodeCall call = {caller, "ship_records", .timeout = SHIP_TIMEOUT};
    if (row_get(caller->service, str_from(id), &row, NULL) > 0)
        sandbox_call_if_placed(row, &call, NULL);
}

static AuditHead head_in(const json_t *row) {
    AuditHead head = {json_u64(row, "count")};
    STR_COPY(head.hash.hex, str_from(json_text(row, "hash")));
    return head;
}

static int open_log(const Caller *caller, const char *id, AuditLog *log, Error *err) {
    json_auto_t *row = NULL, *head = NULL;
    TRY(caller_require(caller, MAY_READ, NULL, err));
    if (str_is_utf8(str_from(id)))
        TRY(QUERY_ROW(caller->service, &row, err,
                      "SELECT sandbox, key FROM audit_logs WHERE tenant = $1 AND (sandbox = $2 OR name = $2) "
                      "ORDER BY sandbox = $2 DESC, removed IS NULL DESC, created DESC LIMIT 1",
                      "[s, s]", caller->tenant, id));
    if (!row || !caller_sees(caller, caller->tenant, json_text(row, "key")))
        return node_no_such_sandbox(id, err);
    ask_for_records(caller, json_text(row, "sandbox"));
    TRY(QUERY_ROW(caller->service, &head, err, "SELECT count, hash FROM audit_logs WHERE sandbox = $1", "[s]",
                  json_text(row, "sandbox")));
    *log = (AuditLog){caller->service, .stored = head_in(head)};
    STR_COPY(log->id, str_from(json_text(row, "sandbox")));
    return 0;
}

int backend_open_log(const Caller *caller, const char *id, AuditStart start, bool follows, AuditLog **ret,
                     Error *err) {
    _cleanup_(backend_log_closep) AuditLog *log = NEW(AuditLog);
    json_auto_t *first = NULL;
    TRY(open_log(caller, id, log, err));
    uint64_t before_tail = start.tail ? log->stored.count - MIN(start.tail, log->stored.count) : 0,
             after = MAX(start.after, before_tail);
    if (after > 0)
        TRY(QUERY_ROW(log->service, &first, err,
                      "SELECT count, hash FROM audit_chunks WHERE sandbox = $1 AND count <= $2 ORDER BY "
                      "count DESC LIMIT 1",
                      "[s, I]", log->id, as_integer(after)));
    log->head = head_in(first);
    log->follows = follows;
    *ret = TAKE(log);
    return before_tail > start.after;
}

/* About a megabyte at a time. Returns whether there were any. */
static int read_chunks(AuditLog *log, Error *err) {
    json_decref(TAKE(log->chunks));
    log->next_chunk = 0;
    TRY(QUERY(log->service, &log->chunks, err,
              "SELECT count, hash, to_json(lengths) AS lengths, records FROM "
              "(SELECT *, sum(length(records)) OVER (ORDER BY count) - length(records) AS before FROM "
              "(SELECT * FROM audit_chunks WHERE sandbox = $1 AND count >= $2 ORDER BY count LIMIT 512) "
              "next) summed "
              "WHERE before < 1048576 ORDER BY count",
              "[s, I]", log->id, as_integer(log->head.count)));
    return json_array_size(log->chunks) > 0;
}

/* Returns 1 with a record's bytes, and 0 at the present end. */
static int take(AuditLog *log, Str *ret, Error *err) {
    TRY(fiber_maybe_yield());
    if (log->next_chunk == json_array_size(log->chunks) && !TRY(read_chunks(log, err)))
        return 0;
    const json_t *chunk = json_array_get(log->chunks, log->next_chunk),
                 *lengths = json_object_get(chunk, "lengths");
    if (log->next_record == 0) {
        const AuditHead start = head_in(chunk);
        log->is_broken |= start.count != log->head.count || !streq(start.hash.hex, log->head.hash.hex);
        log->head.count = start.count;
        log->rest = json_str(json_object_get(chunk, "records"));
    }
    *ret = str_head(log->rest, (size_t)json_integer_value(json_array_get(lengths, log->next_record)));
    log->rest = str_skip(log->rest, ret->len);
    audit_head_advance(&log->head, *ret);
    if (++log->next_record >= json_array_size(lengths)) {
        log->next_record = 0;
        log->next_chunk++;
    }
    return 1;
}

int backend_log_next(AuditLog *log, json_t **record, Error *err) {
    for (Str text;;) {
        if (TRY(take(log, &text, err))) {
            if (TRY(audit_record_decode(text, &log->head, record, err)))
                return 1;
        } else if (!log->follows) {
            return 0;
        } else {
            TRY(fiber_sleep(FOLLOW_INTERVAL));
            log->follows = TRY(QUERY_ROW(log->service, NULL, err,
                                         "SELECT FROM audit_logs WHERE sandbox = $1 AND removed IS NULL",
                                         "[s]", log->id));
        }
    }
}

int service_verify_audit(const Caller *caller, const char *id, json_t **ret, Error *err) {
    _cleanup_(backend_log_closep) AuditLog *log = NEW(AuditLog);
    uint64_t sound = 0; /* records up to the last stored hash that matched */
    TRY(open_log(caller, id, log, err));
    for (Str text; !log->is_broken && log->head.count < log->stored.count;) {
        uint64_t before = log->head.count;
        bool starts_chunk = log->next_record == 0;
        if (!TRY(take(log, &text, err)))
            break;
        sound = starts_chunk && !log->is_broken ? before : sound;
    }
    bool is_intact = !log->is_broken && log->head.count == log->stored.count &&
                     streq(log->head.hash.hex, log->stored.hash.hex);
    *ret = json_pack("{sb, sI, ss, so*}", "intact", is_intact, "records",
                     as_integer(MAX(log->stored.count, 1) - 1), "hash", log->stored.hash.hex, "problem",
                     is_intact ? NULL
                               : json_sprintf("record %" PRIu64 " or a later one has been changed or deleted",
                                              MAX(sound, 1)));
    return 0;
}

int service_scan_denials(const Caller *caller, const char *id, uint64_t window, RecordVisitor visit,
                         void *context, Error *err) {
    json_auto_t *row = NULL, *start = NULL;
    _cleanup_(backend_log_closep) AuditLog *log = NEW(AuditLog);
    TRY(row_find(caller, MAY_READ, id, &row, err));
    TRY(sandbox_await_started(caller, &row, err));
    TRY(open_log(caller, row_id(row), log, err));
    TRY(QUERY_ROW(log->service, &start, err,
                  "SELECT count, hash FROM (SELECT count, hash, sum(length(records)) OVER (ORDER BY count "
                  "DESC) AS size "
                  "FROM audit_chunks WHERE sandbox = $1) latest WHERE size >= $2 LIMIT 1",
                  "[s, I]", log->id, as_integer(window)));
    log->head = head_in(start);
    for (json_t *record; log->head.count < log->stored.count && TRY(backend_log_next(log, &record, err));
         json_decref(record))
        if (streq(json_text(record, "verdict"), "deny"))
            visit(context, record);
    return json_u64(start, "count") > 0;
}
