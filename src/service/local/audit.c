#include "service/audit.h"

#include "base/alloc.h"
#include "protocol/audit_record.h"
#include "service/local/lookup.h"
#include "store/audit_chain.h"
#include "store/audit_log.h"
#include "store/sandboxes.h"

struct AuditLog {
    Node *node;
    AuditReader reader;
    Sandbox *followed; /* NULL if it ends with the records that exist now */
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

typedef struct {
    AuditReader *reader;
    AuditStart start;
} Seek;

static int seek_now(void *argument) {
    const Seek *seek = argument;
    AuditHead head;
    bool is_tail = audit_index_find(seek->reader->id, seek->start, &head);
    if (head.count > 0)
        seek->reader->head = head;
    return is_tail;
}

int backend_open_log(const Caller *caller, const char *id, AuditStart start, bool follows, AuditLog **ret,
                     Error *err) {
    _free_ char *name = NULL;
    TRY(find_log(caller, id, &name, err));
    _cleanup_(backend_log_closep) AuditLog *log = NEW(AuditLog);
    log->node = caller_node(caller);
    log->followed = follows ? node_find_by_id(log->node, str_from(name)) : NULL;
    TRY(audit_reader_open(name, &log->reader, err));
    int is_tail = TRY(fiber_offload(seek_now, &(Seek){&log->reader, start}));
    *ret = TAKE(log);
    return is_tail;
}

int backend_log_next(AuditLog *log, json_t **record, Error *err) {
    for (Sandbox *followed = log->followed;;) {
        /* Reading yields, so the log may grow, or get its last record, just as its end is reached. */
        uint64_t n_appends = log->node->audit_sealer.n_appends;
        bool is_complete = !followed || followed->is_unlisted;
        if (TRY(audit_reader_next(&log->reader, record, err)))
            return 1;
        if (is_complete)
            return log->node->stopping ? -ECANCELED : 0;
        if (n_appends == log->node->audit_sealer.n_appends && !followed->is_unlisted)
            TRY(cond_wait(&followed->audit_grew, NEVER));
    }
}

void backend_log_close(AuditLog *log) {
    if (!log)
        return;
    audit_reader_close(&log->reader);
    sandbox_unref(log->followed);
    free(log);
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
