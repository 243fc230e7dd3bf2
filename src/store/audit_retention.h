/* Measures the audit logs, and deletes those past their retention. All of these calls yield. */
#pragma once

#include "base/clock.h"
#include "store/database.h"

/* Gives [{"tenant", "bytes"}]: the sealed size of each tenant's logs. */
int audit_sizes(sqlite3 *database, bool only_removed, json_t **ret, Error *err);

/* Deletes the log of a sandbox that never ran, and gives its sealed size. */
int audit_discard(sqlite3 *database, const char *id, uint64_t *size, Error *err);

typedef struct {
    usec_t retention;
    void (*on_deleted)(void *context, const char *tenant, uint64_t size);
    void *context;
} AuditRetention;

/* Deletes the logs and rows of sandboxes that were removed longer ago than the retention, and sets
 * `*pause` to the time until the next is due. A log is deleted only if its row records the removal and the
 * sandbox's folder is gone too. */
int audit_expire(sqlite3 *database, const AuditRetention *expiry, usec_t *pause, Error *err);
