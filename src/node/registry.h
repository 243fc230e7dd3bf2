/* The Node: all that the server holds in memory about the sandboxes of one host, with the indexes that find
 * them. node.h opens and closes it. Nothing here yields. */
#pragma once

#include "async/expiry_timer.h"
#include "node/accounts.h"
#include "node/events.h"
#include "sandbox/sandbox.h"

/* The state of audit_sealer.h. Zero is a valid initial state. */
typedef struct {
    FiberGroup fibers;
    ExpiryTimer retention;
    json_t *unsealed;    /* the set of the ids whose logs have grown */
    const char *sealing; /* the id whose log is being sealed, or NULL */
    bool has_logged_error;
    uint64_t n_appends; /* counts the broadcasts of every sandbox's `audit_grew` */
    Cond changed;
} AuditSealer;

struct Node {
    sqlite3 *database;
    const Config *config;
    const VmmDriver *driver; /* for new sandboxes */
    struct Member *member;   /* NULL outside a fleet */
    SandboxHost host;        /* what its sandboxes see of it */

    TAILQ_HEAD(Sandboxes, Sandbox) sandboxes;                 /* by tenant, time of creation and id */
    void *by_position, *by_id, *by_name, *by_idempotency_key; /* the same, in trees for tsearch() */
    struct Sandboxes spares;                                  /* see pool.h; they are in none of the above */
    LIST_HEAD(, TemplatePool) pools;
    Strv unknown;           /* see adoption.h */
    ApprovalList approvals; /* the waiting requests of all sandboxes */

    Accounts accounts;
    AuditSealer audit_sealer;
    Events events;

    FiberGroup owners, overdue_workers; /* these four: see scheduler.h */
    struct Sandboxes overdue;
    size_t n_dormant;

    FiberGroup background; /* the disk guard and the pool */
    bool disk_is_full, lease_has_ended, stopping;
    Cond changed; /* broadcast when any of those changes, or the state of any sandbox */
};

/* Makes a sandbox of this node that is not listed yet. The arguments are those of sandbox_new(). */
Sandbox *node_new_sandbox(Node *node, const char *id, SandboxSpec *spec, SandboxState state);

/* The list holds a reference to the sandbox, from the first call until the second. */
void node_add(Node *node, Sandbox *sandbox);
void node_drop(Node *node, Sandbox *sandbox);

/* These two return a reference. The second returns NULL if there is none. */
int node_find(Node *node, const char *tenant, const char *id_or_name, Sandbox **ret, Error *err);
Sandbox *node_find_by_id(Node *node, Str id);

/* These two return a borrowed pointer, or NULL. The second finds the sandbox that was created with the same
 * Idempotency-Key, by the same API key. */
Sandbox *node_lookup(const Node *node, const char *tenant, const char *id_or_name);
Sandbox *node_lookup_repeat(const Node *node, const SandboxSpec *spec);

/* Returns a borrowed pointer to the first sandbox after that position in the list, or NULL. It may be the
 * next tenant's. */
Sandbox *node_next_after(const Node *node, const char *tenant, const char *created, Str id);

int node_no_such_sandbox(const char *id_or_name, Error *err);
