/* A sandbox: its state, and what everyone may do with it. owner.h has the fiber that changes it. */
#pragma once

#include "config/config.h"
#include "node/accounts.h"
#include "node/audit_sealer.h"
#include "sandbox/gateway_link.h"
#include "sandbox/machine.h"
#include "sandbox/spec.h"
#include "store/checkpoints.h"
#include "store/database.h"

typedef enum {
    SANDBOX_STARTING,
    SANDBOX_RUNNING,
    SANDBOX_PAUSED,
    SANDBOX_SUSPENDED,
    SANDBOX_FAILED,
    SANDBOX_REMOVING,
    SANDBOX_REMOVED,
} SandboxState;

const char *sandbox_state_name(SandboxState state);

/* Returns the state, or -EINVAL. */
int sandbox_state_parse(const char *name);

typedef struct Node Node;

/* After every stop a guest gets the time and fresh randomness, before any new command. */
typedef struct {
    FiberGroup fiber;
    bool is_answered;

    char kernel[65]; /* the guest's own word */
} Greeting;

struct Sandbox {
    Node *node;
    SandboxSpec spec;
    Folder folder;
    Folder origin;          /* that a fork or a builder starts from */
    const PoolConfig *pool; /* while it is a spare */
    Machine machine;
    GatewayLink egress;
    LIST_HEAD(, Approval) approvals;

    Cond audit_grew; /* or the owner has left */

    SandboxState state;
    bool remove_requested;  /* to be removed */
    bool ended;             /* its VMM has gone, or has hung */
    bool is_unlisted;       /* its owner has left for good */
    bool is_adopted;        /* or was started by this server */
    bool is_unreadable;     /* its stored spec is; it can only be removed or recovered */
    bool awaits_disk_space; /* it is paused until the host's disk has room */
    unsigned failed_resumes;
    int result; /* why it did not start */
    Error reason;
    unsigned failed_removals;
    Error removal_trouble;
    Cond changed;

    bool has_record; /* in its folder */
    Lock storing;    /* held while that is written or removed */
    Lock changing_terms;

    Timer *dormancy; /* while it has no owner; see owner.h */
    bool is_overdue; /* in the fleet's queue of those */
    TAILQ_ENTRY(Sandbox) overdue_link;

    TAILQ_HEAD(, Operation) operations;
    bool is_busy;           /* with one of them */
    bool is_stopping_guest; /* that one will stop the guest, so new requests wait */
    bool is_waking;         /* that one has been admitted to start a VMM */
    bool has_jail;          /* or may have */
    bool is_frozen;
    usec_t frozen_at;
    Greeting greeting;
    FiberGroup watcher; /* of the VMM's process */

    usec_t last_active; /* on the wall clock */
    usec_t next_ping, next_tidy, next_checkpoint, next_idle_step;
    SavesSize saves;
    Share counted;       /* in the accounts */
    json_t *counted_env; /* of its terms, whose secrets are counted there */

    unsigned leases;
    usec_t lease_deadline;

    unsigned references;
    TAILQ_ENTRY(Sandbox) link;
};

static inline const char *sandbox_id(const Sandbox *sandbox) {
    return sandbox->machine.id;
}

/* Whether its guest is in memory. */
static inline bool sandbox_is_live(const Sandbox *sandbox) {
    return sandbox->state == SANDBOX_RUNNING || sandbox->state == SANDBOX_PAUSED;
}

/* Takes over `spec`. With no `id`, it gets a new one. */
Sandbox *sandbox_new(Node *node, const char *id, SandboxSpec *spec);
Sandbox *sandbox_ref(Sandbox *sandbox);
void sandbox_unref(Sandbox *sandbox);
DEFINE_CLEANUP(Sandbox *, sandbox_unref)
#define _sandbox_ _cleanup_(sandbox_unrefp)

/* For the owner. The state changes even if it cannot be stored: a full disk must not keep a sandbox from
 * being removed. */
int sandbox_enter(Sandbox *sandbox, SandboxState state, Error *err);

/* As that, with a reason for `inspect` to show. */
int sandbox_enter_because(Sandbox *sandbox, SandboxState state, const char *reason, Error *err);

/* Stores its spec as it is now, so that it survives a power cut. Yields. */
int sandbox_store_spec(Sandbox *sandbox, Error *err);

/* Tells the owner that the VMM is of no more use. */
void sandbox_end(Sandbox *sandbox, const Error *why);

/* Waits out SANDBOX_STARTING, and fails if it is then gone. */
int sandbox_await_start(Sandbox *sandbox, Error *err);

/* The error for a request that a failed sandbox cannot serve. */
int sandbox_has_failed(const Sandbox *sandbox, Error *err);

/* Asks for its removal, which goes ahead whether or not anyone waits for it. */
void sandbox_request_removal(Sandbox *sandbox);
int sandbox_remove(Sandbox *sandbox, Error *err);

/* Moves the end of its life, if it has one. */
int sandbox_extend(Sandbox *sandbox, usec_t more, Error *err);

/* Sets it, and stores the spec. */
int sandbox_set_expiry(Sandbox *sandbox, usec_t wall, Error *err);

/* Tells the log, and whoever follows events, of its state. */
void sandbox_announce(const Sandbox *sandbox);

/* A leased sandbox is removed when its last lease ends. */
void sandbox_lease(Sandbox *sandbox);
void sandbox_end_lease(Sandbox *sandbox);

/* As the API shows it. */
json_t *sandbox_describe(const Sandbox *sandbox);
