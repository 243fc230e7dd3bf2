/* Stages a backup (store/backup_staging.h) of a node that goes on running.
 *
 * Each sandbox is taken at one moment, by an operation of its own, and a live one is saved as it is for a
 * checkpoint. The database is copied afterwards, and its rows are then made to agree with the folders. A
 * sandbox that is not in the backup is recorded there as removed, so its audit log is kept. Those are the
 * leased ones, the builders, and any that came or went meanwhile. */
#pragma once

#include "node/registry.h"
#include "sandbox/transfer_events.h"
#include "store/backup_staging.h"

typedef struct {
    usec_t expires; /* on the wall clock, or 0 */
    EventReporter report;
    void *context;

    json_t *stored_templates; /* an array, which gets the stock templates whose images the store has */
} BackupPlan;

/* `staging` starts zeroed, and is to be closed even after a failure. Yields. */
int node_stage_backup(Node *node, BackupPlan *plan, Staging *staging, Error *err);
