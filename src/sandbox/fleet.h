/* All the sandboxes of one home. */
#pragma once

#include "config/config.h"
#include "sandbox/events.h"
#include "sandbox/sandbox.h"

struct Fleet {
    sqlite3 *database;
    const Config *config;
    Events events;
    Ledger ledger;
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
int fleet_open(Fleet *fleet, const Config *config, const VmmDriver *driver, Error *err);

/* Takes over what an earlier server left, and starts the work that goes on in the background. */
int fleet_adopt(Fleet *fleet, Error *err);

/* Running sandboxes are left running. */
void fleet_stop(Fleet *fleet);
void fleet_close(Fleet *fleet);

/* Takes over `spec`, and returns a reference to a sandbox that starts when the caller next waits. If one was
 * made with the spec's idempotency key already, that is returned instead. Yields. */
int fleet_create(Fleet *fleet, SandboxSpec *spec, Sandbox **ret, Error *err);

/* Whether no sandbox is in memory, and nothing is being done to any. */
bool fleet_is_at_rest(const Fleet *fleet);

/* Returns a reference. */
int fleet_find(Fleet *fleet, const char *tenant, const char *id_or_name, Sandbox **ret, Error *err);
Sandbox *fleet_find_by_id(Fleet *fleet, Str id);
int fleet_no_such_sandbox(const char *id_or_name, Error *err);

/* The list holds a reference, from the one of these until the other. */
void fleet_add(Fleet *fleet, Sandbox *sandbox);
void fleet_drop(Fleet *fleet, Sandbox *sandbox);
