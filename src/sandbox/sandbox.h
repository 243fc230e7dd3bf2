/* One sandbox in the server's memory, and what any fiber may do with it.
 *
 * A Sandbox is reference-counted, and a reference stays valid after the sandbox has been removed. Only its
 * owner, the fiber in owner.h, changes its state. Everyone else hands the owner an operation with
 * sandbox_perform(). lifecycle.h, checkpoints.h and start.h have the operations. */
#pragma once

#include "async/rate_limit.h"
#include "protocol/rpc.h"
#include "sandbox/host.h"
#include "sandbox/machine.h"
#include "sandbox/spec.h"
#include "sandbox/state.h"
#include "store/checkpoints.h"

/* The timeout that a sandbox gets each time that its guest comes into memory, if it has one at all. */
#define TIMEOUT_ON_WAKING (5 * MINUTE)

typedef struct Node Node;

/* The server's connection to the sandbox's gateway. gateway_link.h manages it. */
typedef struct {
    FiberGroup fiber;
    Rpc *rpc;                                  /* NULL unless a gateway is configured */
    Rpc *unconfigured;                         /* to the gateway of a spare */
    uint64_t policy_changes, policies_applied; /* equal when the gateway has the present policy */
    bool wants_log;                            /* it is to be given the next segment of the audit log */
    bool has_tried;                            /* the first attempt to connect has ended, with `result` */
    int result;
    Error why;
    Cond changed;
} GatewayLink;

/* Whenever a guest has been stopped, it gets the time, its host name and a fresh random seed before it gets
 * any new request. */
typedef struct {
    FiberGroup fiber;
    bool is_done;
    char kernel[65]; /* the release that the guest reported; untrusted */
} IdentityUpdate;

/* How far the guest has got with its volumes; see volumes.h. */
typedef struct {
    bool are_done;
    bool may_be_stale; /* it comes from a saved template, so it may have mounts that its spec lacks */
    int result;        /* of the last attempt */
    Error why;
} MountStatus;

/* What one sandbox adds to its node's totals, or the sum for several. */
typedef struct {
    ResourceLimits promised;
    uint64_t suspensions; /* bytes */
    uint64_t starting;    /* VMMs */
    uint64_t unreadable;  /* sandboxes */
} ResourceShare;

/* It runs on a fiber of its own, and is cancelled if the sandbox is removed or the server stops. */
typedef int (*SandboxOperation)(Sandbox *sandbox, void *argument, Error *err);

/* One run of an operation. It lives on the stack of the fiber that waits for it. */
typedef struct OperationRun {
    Sandbox *sandbox;
    SandboxOperation operation;
    void *argument;
    Error *err;
    int result;
    bool has_begun, has_returned, is_done;
    TAILQ_ENTRY(OperationRun) link;
} OperationRun;

struct Sandbox {
    unsigned references;
    const SandboxHost *host;
    SandboxSpec spec;
    Folder folder;
    Folder origin;          /* the image and the gateway's files that a fork or a builder starts from */
    Folder origin_snapshot; /* and the guest that it restores */
    const PoolConfig *pool; /* while it is a spare */
    Machine machine;
    GatewayLink gateway;
    ApprovalList approvals;
    RateLimit approval_events;
    Cond audit_grew; /* also broadcast when `is_unlisted` is set */

    /* `changed` is broadcast when any of these changes. */
    SandboxState state;
    Error reason; /* for the state, which `inspect` shows; may be empty */
    int result;   /* negative if it failed to start */
    bool remove_requested;
    bool vmm_is_lost;   /* it has exited or hung, and the owner has yet to act on that */
    bool is_unlisted;   /* it has been removed or the server is stopping, so it has no owner any more */
    bool is_adopted;    /* this server has started it or taken it over */
    bool is_unreadable; /* its stored spec cannot be read, so it can only be removed or recovered */
    bool awaits_host;   /* it is paused, or about to be, while host_must_pause() */
    bool is_disowned;   /* the fleet has given it to another node, so this copy must leave no mark */
    unsigned failed_resumes, failed_removals;
    Error removal_error;
    Cond changed;

    bool has_record;  /* its folder has a copy of the spec */
    Lock spec_lock;   /* held while that is written or removed */
    Lock policy_lock; /* held while a new policy is stored */

    TAILQ_HEAD(, OperationRun) operations; /* waiting for the owner */
    bool is_stopping_guest;                /* the present one will stop the guest, so new requests wait */
    bool is_waking;                        /* the present one has been admitted to start a VMM */

    bool has_jail;  /* or may have one */
    bool is_frozen; /* its processors are stopped, whatever `state` says */
    usec_t frozen_at;
    IdentityUpdate identity;
    MountStatus mounts;
    FiberGroup watcher; /* waits for the VMM to exit */
    SavesSize saves;
    Transfer transfer; /* of the save that is being written or unpacked */

    usec_t last_active; /* on the wall clock */
    usec_t next_ping, next_cleanup, next_checkpoint, next_idle_step;
    unsigned leases;
    usec_t lease_deadline;

    /* The rest is the node's. */
    Node *node;
    struct Placement *placement; /* in a fleet; see member/placement.h */
    TAILQ_ENTRY(Sandbox) link, overdue_link;
    Timer *dormant_timer; /* set while it has no owner */
    bool is_overdue;
    ResourceShare counted; /* what the accounts hold for it */
    EffectivePolicy *counted_policy;
};

static inline const char *sandbox_id(const Sandbox *sandbox) {
    return sandbox->machine.id;
}

/* Whether its guest is in memory. */
static inline bool sandbox_is_live(const Sandbox *sandbox) {
    return sandbox->state == SANDBOX_RUNNING || sandbox->state == SANDBOX_PAUSED;
}

/* Whether `event` can happen in its present state. */
static inline bool sandbox_accepts(const Sandbox *sandbox, SandboxEvent event) {
    return sandbox_state_after(sandbox->state, event) >= 0;
}

static inline bool sandbox_has_timeout(const Sandbox *sandbox) {
    return sandbox->spec.expiry != EXPIRY_TTL;
}

static inline bool server_is_stopping(const Sandbox *sandbox) {
    return *sandbox->host->is_stopping;
}

static inline bool host_disk_is_full(const Sandbox *sandbox) {
    return *sandbox->host->disk_is_full;
}

/* Whether no guest may run: the host's disk is full, or the node's lease in its fleet has ended. */
static inline bool host_must_pause(const Sandbox *sandbox) {
    return host_disk_is_full(sandbox) || *sandbox->host->lease_has_ended;
}

static inline void sandbox_note_change(const Sandbox *sandbox) {
    if (sandbox->host->fleet)
        sandbox->host->fleet->note_change(sandbox);
}

/* Takes over `spec`. If `id` is NULL, it gets a random one. */
Sandbox *sandbox_new(const SandboxHost *host, const char *id, SandboxSpec *spec, SandboxState state);
Sandbox *sandbox_ref(Sandbox *sandbox);
void sandbox_unref(Sandbox *sandbox);
DEFINE_CLEANUP(Sandbox *, sandbox_unref)
#define _sandbox_ _cleanup_(sandbox_unrefp)

/* Has the owner run `operation`, after those that came before. Once it has begun, this waits for its end even
 * if the caller is cancelled. Yields. */
int sandbox_perform(Sandbox *sandbox, SandboxOperation operation, void *argument, Error *err);

/* The same, for work that its users did not ask for, and that so does not end its idleness. */
int sandbox_perform_unasked(Sandbox *sandbox, SandboxOperation operation, void *argument, Error *err);

/* Stores the spec as it is now, so that it survives a power cut. Yields. */
int sandbox_store_spec(Sandbox *sandbox, Error *err);

/* Tells the owner that the VMM has exited or hung. */
void sandbox_report_vmm_lost(Sandbox *sandbox, const Error *why);

/* Waits until it has started. Fails if it did not, or has been removed since. Yields. */
int sandbox_await_start(Sandbox *sandbox, Error *err);

/* Returns the error for a request that a failed sandbox cannot serve. */
int sandbox_has_failed(const Sandbox *sandbox, Error *err);

/* The removal goes ahead whether or not anyone waits for it. */
void sandbox_request_removal(Sandbox *sandbox);

/* Requests it, and waits for the first attempt to end. Yields. */
int sandbox_remove(Sandbox *sandbox, Error *err);

/* These change when it expires, and store the spec. The first does nothing if it never does. They yield. */
int sandbox_extend(Sandbox *sandbox, usec_t more, Error *err);
int sandbox_set_expiry(Sandbox *sandbox, usec_t wall, Error *err);

/* A lease is one client's hold on a leased sandbox, which is removed when its last lease ends. */
void sandbox_lease(Sandbox *sandbox);
void sandbox_end_lease(Sandbox *sandbox);

/* As the API shows it. */
json_t *sandbox_describe(const Sandbox *sandbox);
