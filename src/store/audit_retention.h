/* How much the audit logs take, and deleting those that are old. All of these calls yield. */
#pragma once

#include "base/clock.h"
#include "store/database.h"

/* [{"tenant", "bytes"}], of what has been sealed. */
int audit_sizes(sqlite3 *database, bool only_removed, json_t **ret, Error *err);

/* Deletes the log of a sandbox that never ran, and gives its sealed size. */
int audit_discard(sqlite3 *database, const char *id, uint64_t *size, Error *err);

typedef struct {
    usec_t retention;
    void (*on_deleted)(void *context, const char *tenant, uint64_t size);
    void *context;
} AuditRetention;

/* Deletes the logs and rows of the sandboxes that were removed longer ago than the retention, and says how
 * long it is until the next is due. Only a row that records the removal makes a log due, and then only if the
 * sandbox's folder has gone too. */
int audit_expire(sqlite3 *database, const AuditRetention *expiry, usec_t *pause, Error *err);
