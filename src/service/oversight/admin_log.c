#include "service/oversight/admin_log.h"

#include <inttypes.h>

#include "base/log.h"
#include "protocol/audit_record.h"
#include "service/oversight/feed.h"

typedef struct {
    const Caller *caller;
    Buf text;
    Error *err;
} Addition;

/* An audit log's first record gives its version, and is never shown. This log has none, so it starts at 1. */
static int read_head(const Caller *caller, AuditHead *ret, Error *err) {
    json_auto_t *row = NULL;
    TRY(backend_get_admin_head(caller->service, caller->tenant, &row, err));
    *ret = (AuditHead){MAX(json_u64(row, "count"), 1)};
    STR_COPY(ret->hash.hex, str_from(json_text(row, "hash")));
    return 0;
}

static int append(void *argument) {
    Addition *addition = argument;
    const Caller *caller = addition->caller;
    for (;;) {
        AuditHead before, head;
        TRY(read_head(caller, &before, addition->err));
        head = before;
        audit_head_advance(&head, buf_str(&addition->text));
        if (TRY(backend_append_admin(caller->service, caller->tenant, &before, &head,
                                     buf_cstr(&addition->text), addition->err)))
            return 0;
    }
}

int admin_log_record(const Caller *caller, const char *action, json_t *fields, Error *err) {
    json_auto_t *more = fields, *record = json_pack("{ss, ss, ss}", "time", timestamp_now().text, "kind",
                                                    "admin", "action", action);
    if (service_config(caller->service)->store.is_fleets)
        return 0; /* the control server records it */
    json_object_update_new(record, caller_describe(caller));
    json_object_update_missing(record, more);

    Error why = {};
    Addition addition = {caller, .err = &why};
    buf_append(&addition.text, STR(AUDIT_SEPARATOR));
    json_append(&addition.text, record);
    buf_append(&addition.text, STR("\n"));
    int r = fiber_shielded(append, &addition);
    buf_free(&addition.text);
    if (r == 0)
        return 0;
    json_object_set_new(record, "tenant", json_string(caller->tenant));
    log_record("unrecorded", TAKE(record));
    return fail(err, r, "that is done, but is only in the server's own log, not in the admin log: %.500s",
                error_message(r, &why));
}

json_t *admin_log_subject(const char *subject, const char *name) {
    return json_pack("{so}", subject, audit_text(str_from(name)));
}

/* Each entry has the hash before its record, and the reader computes the one after it. */
int service_verify_admin_log(const Caller *caller, json_t **ret, Error *err) {
    _feed_reader_ FeedReader reader = {caller->service, {caller->tenant, .only_admin = true}};
    AuditHead stored, head = {1};
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    TRY(read_head(caller, &stored, err));
    TRY(feed_cursor_at_end(caller->service, caller->tenant, &(FeedCursor){}, err));
    for (json_t *record; head.count < stored.count && TRY(feed_reader_next(&reader, &record, err));) {
        json_decref(record);
        if (json_u64(reader.entry, "count") != head.count ||
            !streq(json_text(reader.entry, "hash"), head.hash.hex))
            break;
        head = reader.head;
    }
    bool is_intact = head.count == stored.count && streq(head.hash.hex, stored.hash.hex);
    *ret = json_pack("{sb, sI, ss, so*}", "intact", is_intact, "records", (json_int_t)stored.count - 1,
                     "hash", stored.hash.hex, "problem",
                     is_intact ? NULL
                               : json_sprintf("record %" PRIu64 " or the next has been changed or deleted",
                                              MAX(head.count - 1, 1)));
    return 0;
}
