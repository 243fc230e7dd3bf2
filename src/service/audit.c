#include "service/audit.h"

#include "base/alloc.h"
#include "protocol/audit_record.h"
#include "service/lookup.h"
#include "store/audit_chain.h"
#include "store/audit_log.h"
#include "store/sandboxes.h"

struct AuditStream {
    Node *node;
    AuditQuery query;
    AuditReader reader;
    Sandbox *followed; /* NULL if the stream ends with the records that exist now */
};

/* Looks in the database, as the sandbox itself may be gone. */
static int find_log(const Caller *caller, const char *id, char **ret, Error *err) {
    json_auto_t *row = NULL;
    TRY(caller_require(caller, MAY_READ, NULL, err));
    int r = store_find_sandbox(caller_node(caller)->database, caller->tenant, id, &row, err);
    const json_t *spec = json_object_get(row, "spec");
    if (r == -ENOENT || (row && !caller_sees(caller, json_text(spec, "tenant"), json_text(spec, "key"))))
        return node_no_such_sandbox(id, err);
    TRY(r);
    *ret = xstrdup(json_text(row, "id"));
    return 0;
}

static bool is_among(const char *value, const json_t *accepted) {
    for (size_t i = 0; i < json_array_size(accepted); i++)
        if (str_equal(json_str(json_array_get(accepted, i)), str_from(value)))
            return true;
    return json_array_size(accepted) == 0;
}

static uint64_t seq_of(const json_t *record) {
    return (uint64_t)json_integer_value(json_object_get(record, "seq"));
}

static bool matches(const AuditQuery *query, const json_t *record) {
    Host host = {};
    STR_COPY(host.name, str_from(json_text(record, "host")));
    return seq_of(record) > query->after && strcmp(json_text(record, "time"), query->since.text) >= 0 &&
           pattern_matches(&query->hosts, &host) && is_among(json_text(record, "kind"), query->kinds) &&
           is_among(json_text(record, "verdict"), query->verdicts);
}

/* Reads the whole log, and raises `after` so that only the last few of its records match. */
static int skip_to_last(const char *id, AuditQuery *query, Error *err) {
    _audit_reader_ AuditReader reader;
    TRY(audit_reader_open(id, &reader, err));
    _free_ uint64_t *ring = xcalloc(query->last, sizeof(uint64_t));
    size_t count = 0;
    for (json_t *record; TRY(audit_reader_next(&reader, &record, err)); json_decref(record)) {
        if (!matches(query, record))
            continue;
        uint64_t *oldest = &ring[count++ % query->last];
        query->after = MAX(query->after, *oldest);
        *oldest = seq_of(record);
    }
    return 0;
}

int service_open_audit(const Caller *caller, const char *id, const AuditQuery *query, AuditStream **ret,
                       Error *err) {
    _free_ char *log = NULL;
    TRY(find_log(caller, id, &log, err));
    _audit_stream_ AuditStream *stream = NEW(AuditStream);
    *stream = (AuditStream){caller_node(caller), *query, .reader.fd = -1};
    json_incref(query->kinds);
    json_incref(query->verdicts);
    TRY(query->last ? skip_to_last(log, &stream->query, err) : 0);
    if (query->follows)
        stream->followed = node_find_by_id(stream->node, str_from(log));
    TRY(audit_reader_open(log, &stream->reader, err));
    *ret = TAKE(stream);
    return 0;
}

int audit_stream_next(AuditStream *stream, json_t **record, Error *err) {
    Sandbox *followed = stream->followed;
    for (;;) {
        /* Reading yields, so the log may grow, or get its last record, just as its end is reached. */
        uint64_t n_appends = stream->node->audit_sealer.n_appends;
        bool is_complete = !followed || followed->is_unlisted;
        json_auto_t *next = NULL;
        if (TRY(audit_reader_next(&stream->reader, &next, err))) {
            if (!matches(&stream->query, next))
                continue;
            *record = TAKE(next);
            return 1;
        }
        if (is_complete)
            return stream->node->stopping ? -ECANCELED : 0;
        if (n_appends == stream->node->audit_sealer.n_appends && !followed->is_unlisted)
            TRY(cond_wait(&followed->audit_grew, NEVER));
    }
}

void audit_stream_close(AuditStream *stream) {
    if (!stream)
        return;
    audit_reader_close(&stream->reader);
    sandbox_unref(stream->followed);
    json_decref(stream->query.kinds);
    json_decref(stream->query.verdicts);
    free(stream);
}

int service_verify_audit(const Caller *caller, const char *id, json_t **ret, Error *err) {
    _free_ char *log = NULL;
    TRY(find_log(caller, id, &log, err));
    audit_sealer_seal(caller_node(caller), caller->tenant, log, NULL);
    return audit_chain_verify(caller_node(caller)->database, log, ret, err);
}

typedef struct {
    AuditReader *reader;
    uint64_t window;
    RecordVisitor visit;
    void *context;
    Error *err;
} DenialScan;

/* The window may begin inside a record, which then fails to parse and is skipped. */
static int scan_denials(void *argument) {
    const DenialScan *scan = argument;
    uint64_t start = MAX(audit_total_length(scan->reader->id), scan->window) - scan->window;
    AuditHead *head = &scan->reader->head;
    head->length = MAX(head->length, start);
    for (Str text;
         head->length < start + scan->window && TRY(audit_reader_take(scan->reader, &text, scan->err));) {
        json_auto_t *record = NULL;
        TRY(offload_check());
        if (str_strip_prefix(&text, STR(AUDIT_SEPARATOR)) && json_parse_object(text, &record, NULL) == 0 &&
            streq(json_text(record, "verdict"), "deny"))
            scan->visit(scan->context, record);
    }
    return start > 0;
}

int service_scan_denials(const Caller *caller, const char *id, uint64_t window, RecordVisitor visit,
                         void *context, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(lookup_started_sandbox(caller, MAY_READ, id, &sandbox, err));
    _audit_reader_ AuditReader reader;
    TRY(audit_reader_open(sandbox_id(sandbox), &reader, err));
    return fiber_offload(scan_denials, &(DenialScan){&reader, window, visit, context, err});
}
