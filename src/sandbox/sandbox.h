/* A sandbox, and the one fiber that owns it.
 *
 * Only the owner changes a sandbox's state. Everyone else holds a reference, says what they want, and
 * waits for `changed`. Each state is stored before anything relies on it, so that after a crash a sandbox
 * is either adopted, if it was running, or wholly removed. */
#pragma once

#include "sandbox/machine.h"
#include "sandbox/spec.h"
#include "store/database.h"

typedef enum {
    SANDBOX_STARTING,
    SANDBOX_RUNNING,
    SANDBOX_FAILED,
    SANDBOX_REMOVING,
    SANDBOX_REMOVED,
} SandboxState;

const char *sandbox_state_name(SandboxState state);

typedef struct Fleet Fleet;

typedef struct Sandbox {
    Fleet *fleet;
    SandboxSpec spec;
    Machine machine;

    int audit;
    bool audit_is_unsealed;
    Cond audit_grew; /* or the owner has left */

    uint64_t terms_changes, terms_applied; /* the gateway has had that many of them */
    Cond egress_changed;
    LIST_HEAD(, Approval) approvals;

    SandboxState state;
    bool doomed;    /* to be removed */
    bool ended;     /* its VMM has gone, or never came up */
    bool abandoned; /* its owner has left */
    bool is_ready;  /* its guest has its identity, and its gateway its policy */
    int result;     /* why it ended */
    Error reason;
    unsigned failed_removals;
    Error removal_trouble;
    Cond changed;

    unsigned leases;
    usec_t lease_deadline;

    unsigned references;
    TAILQ_ENTRY(Sandbox) link;
} Sandbox;

static inline const char *sandbox_id(const Sandbox *sandbox) {
    return sandbox->machine.id;
}

Sandbox *sandbox_ref(Sandbox *sandbox);
void sandbox_unref(Sandbox *sandbox);
DEFINE_CLEANUP(Sandbox *, sandbox_unref)
#define _sandbox_ _cleanup_(sandbox_unrefp)

/* The owner's whole life; takes over one reference. */
void sandbox_own(void *sandbox);

/* Waits out SANDBOX_STARTING, and fails unless it is then running. */
int sandbox_await_running(Sandbox *sandbox, Error *err);

/* Asks for its removal, which goes ahead whether or not anyone waits for it. */
void sandbox_doom(Sandbox *sandbox);
int sandbox_remove(Sandbox *sandbox, Error *err);

/* Moves the end of its life, if it has one. */
int sandbox_extend(Sandbox *sandbox, usec_t more, Error *err);

/* Appends to its audit log, unless that is full. Consumes `fields`. */
int sandbox_record(const Sandbox *sandbox, const char *kind, json_t *fields, Error *err);

/* Tells the log, and whoever follows events, of its state. */
void sandbox_announce(const Sandbox *sandbox);

/* A leased sandbox is removed when its last lease ends. */
void sandbox_lease(Sandbox *sandbox);
void sandbox_end_lease(Sandbox *sandbox);

/* As the API shows it. */
json_t *sandbox_describe(const Sandbox *sandbox);
