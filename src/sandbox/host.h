/* What a sandbox needs from the node that it runs on. The node fills this in once and all its sandboxes point
 * to it, so the code in this folder knows nothing of other sandboxes, of quotas or of the pool. */
#pragma once

#include "async/fiber.h"
#include "config/config.h"
#include "store/database.h"
#include "vmm/vmm.h"

typedef struct Sandbox Sandbox;
typedef LIST_HEAD(, Approval) ApprovalList;

typedef struct {
    const Config *config;
    sqlite3 *database;
    const VmmDriver *driver; /* for every VMM that is started from now on */

    /* These point into the node. */
    const bool *is_stopping, *disk_is_full;
    Cond *changed;           /* broadcast when either of those changes, or the state of any sandbox */
    ApprovalList *approvals; /* the waiting requests of all sandboxes */

    /* Starts an owner for a sandbox that is dormant. */
    void (*end_dormancy)(Sandbox *sandbox);

    /* Brings the node's totals up to date, after a change of state, policy, `is_waking` or `saves`. */
    void (*recount)(Sandbox *sandbox);

    /* Tells the log, and the clients that follow events, of the sandbox's present state. */
    void (*announce)(const Sandbox *sandbox);

    /* Reserves the memory and the processors for a VMM, until the present operation ends. */
    int (*admit_wake)(Sandbox *sandbox, Error *err);

    /* Fails if the tenant has no room for another save. Yields. */
    int (*admit_save)(const Sandbox *sandbox, Error *err);

    /* Whether the tenant has used all of its disk quota. */
    bool (*is_over_disk_quota)(const Sandbox *sandbox);

    /* Deletes the temporary secrets among `names`, unless another sandbox still uses them. Yields. */
    void (*release_secrets)(const Sandbox *sandbox, const Strv *names);

    /* For the audit log: has it sealed soon, seals it now, and deletes it. The last two yield. */
    void (*seal_log_soon)(const Sandbox *sandbox);
    int (*seal_log)(const Sandbox *sandbox, Error *err);
    void (*discard_log)(const Sandbox *sandbox);
} SandboxHost;
