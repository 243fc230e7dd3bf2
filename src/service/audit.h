/* Reading audit logs. A log outlives its sandbox, so the first two calls also find removed sandboxes. See
 * service.h for the rules that all calls follow. */
#pragma once

#include "policy/host.h"
#include "service/caller.h"

/* Zero selects every record. */
typedef struct {
    uint64_t after; /* a record's "seq" */
    uint64_t last;  /* only so many of the records that exist already */
    Timestamp since;
    HostPattern hosts;
    json_t *kinds, *verdicts; /* arrays of the values to accept; NULL or empty for any */
    bool follows;             /* waits for more records until the sandbox is gone */
} AuditQuery;

typedef struct AuditStream AuditStream;

int service_open_audit(const Caller *caller, const char *id, const AuditQuery *query, AuditStream **ret,
                       Error *err);

/* The records of every sandbox that the caller monitors, or with `only_admin` those of the admin log. They
 * start after `cursor`, which is empty for the start. The query's `after` and `last` do not apply. */
int service_open_feed(const Caller *caller, Str cursor, bool only_admin, const AuditQuery *query,
                      AuditStream **ret, Error *err);

/* Returns 1 with a record, and 0 at the end. */
int audit_stream_next(AuditStream *stream, json_t **record, Error *err);
void audit_stream_close(AuditStream *stream);
DEFINE_CLEANUP(AuditStream *, audit_stream_close)
#define _audit_stream_ _cleanup_(audit_stream_closep)

/* Seals the log and checks its hash chain. Gives {"intact", "records", "hash"}, and perhaps "problem". */
int service_verify_audit(const Caller *caller, const char *id, json_t **ret, Error *err);

/* Runs on another thread, while the caller waits. */
typedef void (*RecordVisitor)(void *context, const json_t *record);

/* Visits the denied requests in the last `window` bytes of the log, oldest first, once the sandbox has
 * started. Returns 1 if the log is longer than that. */
int service_scan_denials(const Caller *caller, const char *id, uint64_t window, RecordVisitor visit,
                         void *context, Error *err);
