#include "store/audit_retention.h"

#include "async/fiber.h"
#include "base/fs.h"
#include "base/home.h"
#include "store/audit_chain.h"
#include "store/audit_segments.h"
#include "store/layout.h"
#include "store/sandboxes.h"

enum {
    BATCH = 64
};

static uint64_t size_in(const json_t *row) {
    return (uint64_t)json_integer_value(json_object_get(row, "bytes"));
}

int audit_sizes(sqlite3 *database, bool only_removed, json_t **ret, Error *err) {
    return database_query(database,
                          "SELECT tenant, sum(" AUDIT_SEALED_SIZE ") AS bytes FROM sandboxes "
                          "WHERE removed IS NOT NULL OR NOT ? GROUP BY tenant",
                          json_pack("[i]", only_removed), ret, err);
}

static int remove_log(void *id) {
    return audit_segments_remove(id);
}

int audit_discard(sqlite3 *database, const char *id, uint64_t *size, Error *err) {
    json_auto_t *rows = NULL;
    database_query(database, "SELECT " AUDIT_SEALED_SIZE " AS bytes FROM sandboxes WHERE id = ?",
                   json_pack("[s]", id), &rows, NULL);
    *size = size_in(json_array_get(rows, 0));
    int r = fiber_offload(remove_log, (void *)id);
    return r < 0 ? fail_code(err, r, "cannot delete the audit log of %s", id) : 0;
}

/* Deletes the logs, and drops from `rows` those that must stay. The deletion is flushed before the rows
 * are deleted, since a log that came back after a power cut without its row would never be cleaned up. */
static int remove_logs(void *rows) {
    for (size_t i = json_array_size(rows); i-- > 0;) {
        const char *id = json_text(json_array_get(rows, i), "id");
        if (path_exists(sandbox_folder(id).path) || errno != ENOENT)
            json_array_remove(rows, i);
        else
            TRY(audit_segments_remove(id));
    }
    int r = sync_path(STATE_AUDIT);
    return r == -ENOENT ? 0 : r;
}

/* Returns how many logs were due, and adds to `*kept` the number that had to stay. */
static int expire_batch(sqlite3 *database, const AuditRetention *expiry, usec_t cutoff, size_t *kept,
                        Error *err) {
    json_auto_t *rows = NULL;
    TRY(database_query(database,
                       "SELECT id, tenant, " AUDIT_SEALED_SIZE " AS bytes FROM sandboxes "
                       "WHERE removed <= ? ORDER BY removed LIMIT ? OFFSET ?",
                       json_pack("[I, i, I]", (json_int_t)cutoff, BATCH, (json_int_t)*kept), &rows, err));
    size_t due = json_array_size(rows);
    if (due == 0)
        return 0;

    /* A power cut must not bring back a sandbox whose log has gone. */
    TRY(database_flush(database, err));
    int r = fiber_offload(remove_logs, rows);
    if (r < 0)
        return fail_code(err, r, "cannot write to %s/" STATE_AUDIT, home_path());
    *kept += due - json_array_size(rows);

    size_t i;
    const json_t *row;
    json_array_foreach(rows, i, row) {
        TRY(store_forget_sandbox(database, json_text(row, "id"), err));
        expiry->on_deleted(expiry->context, json_text(row, "tenant"), size_in(row));
    }
    return (int)due;
}

int audit_expire(sqlite3 *database, const AuditRetention *expiry, usec_t *pause, Error *err) {
    json_auto_t *rows = NULL;
    usec_t now = clock_wall(), cutoff = now - MIN(now, expiry->retention);
    for (size_t kept = 0; TRY(expire_batch(database, expiry, cutoff, &kept, err)) > 0;)
        TRY(fiber_maybe_yield());

    TRY(database_query(database, "SELECT removed FROM sandboxes WHERE removed > ? ORDER BY removed LIMIT 1",
                       json_pack("[I]", (json_int_t)cutoff), &rows, err));
    const json_t *next = json_object_get(json_array_get(rows, 0), "removed");
    *pause = next ? (usec_t)json_integer_value(next) - cutoff : expiry->retention;
    return 0;
}
