/* All the sandboxes of one home. */
#pragma once

#include "config/config.h"
#include "node/events.h"
#include "sandbox/sandbox.h"

struct Node {
    sqlite3 *database;
    const Config *config;
    Events events;
    AuditSealer audit_sealer;
    Accounts accounts;
    const VmmDriver *driver;                    /* for new sandboxes */
    TAILQ_HEAD(Sandboxes, Sandbox) sandboxes;   /* by the time of creation, and then by id */
    void *by_id, *by_name, *by_idempotency_key; /* the same, in trees for tsearch() */
    size_t n_dormant;                           /* of those; see owner.h */
    LIST_HEAD(, Approval) approvals;            /* of all of them */
    struct Sandboxes spares;                    /* see pool.h */
    struct Sandboxes overdue;                   /* see owner.h */
    Strv unknown;                               /* see adoption.h */
    FiberGroup owners, overdue_servers, keepers;
    bool disk_is_full; /* see disk_guard.h */
    bool stopping;
    Cond changed;
};

/* Opens the database, and lists the sandboxes in it. Needs no other process. */
int node_open(Node *node, const Config *config, const VmmDriver *driver, Error *err);

/* Takes over what an earlier server left, and starts the work that goes on in the background. */
int node_adopt(Node *node, Error *err);

/* Running sandboxes are left running. */
void node_stop(Node *node);
void node_close(Node *node);

/* Takes over `spec`, and returns a reference to a sandbox that starts when the caller next waits. If one was
 * made with the spec's idempotency key already, that is returned instead. Yields. */
int node_create(Node *node, SandboxSpec *spec, Sandbox **ret, Error *err);

/* Whether no sandbox is in memory, and nothing is being done to any. */
bool node_is_at_rest(const Node *node);

/* Returns a reference. */
int node_find(Node *node, const char *tenant, const char *id_or_name, Sandbox **ret, Error *err);
Sandbox *node_find_by_id(Node *node, Str id);
int node_no_such_sandbox(const char *id_or_name, Error *err);

/* The list holds a reference, from the one of these until the other. */
void node_add(Node *node, Sandbox *sandbox);
void node_drop(Node *node, Sandbox *sandbox);
