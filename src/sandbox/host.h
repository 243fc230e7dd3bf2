/* What a sandbox needs from the node that it runs on. The node fills this in once and all its sandboxes point
 * to it, so the code in this folder knows nothing of other sandboxes, of quotas or of the pool. */
#pragma once

#include "async/fiber.h"
#include "config/config.h"
#include "policy/policy.h"
#include "store/database.h"
#include "vmm/vmm.h"

typedef struct Sandbox Sandbox;
typedef LIST_HEAD(, Approval) ApprovalList;

/* What a node that is in a fleet tells the control servers, and asks of them. member/ has the functions. */
typedef struct {
    /* For a new sandbox, a VMM for one that has none, and a save. Each yields. */
    int (*admit)(Sandbox *sandbox, Error *err);
    int (*admit_wake)(Sandbox *sandbox, Error *err);
    int (*admit_save)(const Sandbox *sandbox, Error *err);

    /* Something about it may have changed; it has entered a state; its audit log has grown. */
    void (*note_change)(const Sandbox *sandbox);
    void (*note_state)(const Sandbox *sandbox);
    void (*note_records)(const Sandbox *sandbox);
    void (*note_approval)(const Sandbox *sandbox, json_t *approval);

    /* Leases more of its family's budget, up to `limit`. Returns whether `need` is left then. Yields. */
    int (*lease_budget)(Sandbox *sandbox, BudgetItem item, uint64_t limit, uint64_t need, Error *err);
} FleetHooks;

typedef struct {
    const Config *config;
    const FleetHooks *fleet; /* NULL outside a fleet */
    sqlite3 *database;
    const VmmDriver *driver; /* for every VMM that is started from now on */

    /* These point into the node. */
    const bool *is_stopping, *disk_is_full, *lease_has_ended;
    Cond *changed;           /* broadcast when any of those changes, or the state of any sandbox */
    ApprovalList *approvals; /* the waiting requests of all sandboxes */

    /* Starts an owner for a sandbox that is dormant. */
    void (*end_dormancy)(Sandbox *sandbox);

    /* Brings the node's totals up to date, after a change of state, policy, `is_waking` or `saves`. */
    void (*recount)(Sandbox *sandbox);

    /* Tells the log, and the clients that follow events, of the sandbox's present state. */
    void (*announce)(const Sandbox *sandbox);

    /* Tells those clients that a request has begun or ceased to wait for approval. Borrows `approval`. */
    void (*announce_approval)(const Sandbox *sandbox, json_t *approval);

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
