#include "sandbox/owner.h"

#include "base/log.h"
#include "node/disk_guard.h"
#include "node/node.h"
#include "sandbox/checkpoints.h"
#include "sandbox/lifecycle.h"
#include "sandbox/start.h"
#include "sandbox/terms.h"
#include "sandbox/timeout.h"
#include "sandbox/timer_tasks.h"
#include "sandbox/vm_control.h"
#include "store/sandboxes.h"

enum {
    MAX_OVERDUE_AT_ONCE = 32
};

typedef struct Operation {
    Sandbox *sandbox;
    SandboxOperation work;
    void *argument;
    Error *err;
    int result;
    bool has_begun, has_returned, is_done;
    TAILQ_ENTRY(Operation) link;
} Operation;

static const struct Chore {
    const char *name;
    usec_t (*due)(const Sandbox *sandbox);
    SandboxOperation work;
} chores[] = {
    {"guard the disk of", disk_guard_due, disk_guard_step},
    {"watch", watchdog_due, watchdog_ping},
    {"clear up after", tidy_due, tidy_up},
    {"time out", timeout_due, timeout_step},
    {"put to rest", idle_due, idle_step},
    {"checkpoint", rolling_checkpoint_due, rolling_checkpoint},
};

static usec_t end_of_life(const Sandbox *sandbox) {
    usec_t expires = sandbox_has_timeout(sandbox) ? 0 : sandbox->spec.expires, now = clock_wall();
    return expires && sandbox->state != SANDBOX_STARTING ? after(expires - MIN(expires, now)) : NEVER;
}

/* False once the owner has to let go of the sandbox, one way or the other. */
static bool keep_owning(Sandbox *sandbox) {
    bool expired = end_of_life(sandbox) <= clock_now();
    if (expired && !sandbox->remove_requested)
        error_format(&sandbox->reason, "its time to live ran out");
    sandbox->remove_requested |= expired || sandbox->lease_deadline <= clock_now();
    return !sandbox->remove_requested && !sandbox->node->stopping;
}

static usec_t removal_due(const Sandbox *sandbox) {
    usec_t end = end_of_life(sandbox);
    return MIN(sandbox->lease_deadline, end);
}

static void wait_for_change(Sandbox *sandbox, usec_t deadline) {
    usec_t removal = removal_due(sandbox);
    cond_wait(&sandbox->changed, MIN(removal, deadline));
}

static void run_work(void *argument) {
    Operation *operation = argument;
    operation->result = operation->work(operation->sandbox, operation->argument, operation->err);
    operation->has_returned = true;
    cond_broadcast(&operation->sandbox->changed);
}

static int perform(Sandbox *sandbox, Operation *operation) {
    FiberGroup worker = {};
    operation->sandbox = sandbox;
    operation->has_begun = sandbox->is_busy = true;
    fiber_spawn(&worker, run_work, operation);
    while (!operation->has_returned && keep_owning(sandbox))
        wait_for_change(sandbox, NEVER);
    fiber_group_stop(&worker);

    sandbox->is_busy = sandbox->is_stopping_guest = sandbox->is_waking = false;
    accounts_update(sandbox);
    operation->is_done = true;
    cond_broadcast(&sandbox->changed);
    if (!sandbox_is_live(sandbox))
        cond_broadcast(&sandbox->node->changed);
    return operation->result;
}

int sandbox_perform(Sandbox *sandbox, SandboxOperation work, void *argument, Error *err) {
    Operation operation = {.work = work, .argument = argument, .err = err};
    int r = 0;
    if (sandbox->is_unreadable)
        return sandbox_has_failed(sandbox, err);
    TAILQ_INSERT_TAIL(&sandbox->operations, &operation, link);
    owner_notify(sandbox);
    while (!operation.has_begun && !sandbox->remove_requested && !sandbox->is_unlisted && r == 0)
        r = cond_wait(&sandbox->changed, NEVER);
    if (!operation.has_begun)
        TAILQ_REMOVE(&sandbox->operations, &operation, link);
    while (operation.has_begun && !operation.is_done)
        cond_wait_shielded(&sandbox->changed);

    sandbox->last_active = clock_wall();
    if (operation.is_done && operation.result != -ECANCELED)
        return operation.result;
    return sandbox_await_start(sandbox, err) ?: -ECANCELED; /* which tells why */
}

static const struct Chore *next_chore(const Sandbox *sandbox) {
    const struct Chore *first = chores;
    FOR_EACH(chore, chores)
        if (chore->due(sandbox) < first->due(sandbox))
            first = chore;
    return first;
}

static void do_chore(Sandbox *sandbox, const struct Chore *chore) {
    Error err = {};
    int r = perform(sandbox, &(Operation){.work = chore->work, .err = &err});
    if (r < 0 && r != -ECANCELED)
        log_line("cannot %s sandbox %s: %s", chore->name, sandbox_id(sandbox), err.message);
}

/* Its disk stays, to be booted. */
static void fail_sandbox(Sandbox *sandbox) {
    Error err;
    if (sandbox_undo_resume(sandbox))
        return;
    if (sandbox->state != SANDBOX_FAILED && sandbox_enter(sandbox, SANDBOX_FAILED, &err) < 0)
        log_line("%s", err.message);
    if (sandbox_halt(sandbox, &err) < 0)
        log_line("%s", err.message);
}

static void start_or_adopt(Sandbox *sandbox) {
    Error why = {};
    bool is_new = sandbox->state == SANDBOX_STARTING;
    int r = perform(sandbox, &(Operation){.work = is_new ? sandbox_start : sandbox_adopt, .err = &why});
    if (r < 0 && keep_owning(sandbox)) {
        sandbox_end(sandbox, &why);
        sandbox->result = is_new ? r : 0;
        sandbox->remove_requested = is_new;
    }
    sandbox->is_adopted = true;
}

/* Returns true if it has left the sandbox dormant. */
static bool supervise(Sandbox *sandbox) {
    while (keep_owning(sandbox)) {
        Operation *next = TAILQ_FIRST(&sandbox->operations);
        const struct Chore *chore = next_chore(sandbox);
        usec_t due = sandbox->is_unreadable ? NEVER : chore->due(sandbox);
        if (!sandbox->is_adopted) {
            start_or_adopt(sandbox);
        } else if (sandbox->ended) {
            fail_sandbox(sandbox);
        } else if (disk_guard_due(sandbox) == 0) {
            do_chore(sandbox, chores); /* ahead of any request, which must find the guest paused */
        } else if (next) {
            TAILQ_REMOVE(&sandbox->operations, next, link);
            perform(sandbox, next);
        } else if (due <= clock_now()) {
            do_chore(sandbox, chore);
        } else if (sandbox_is_live(sandbox)) {
            wait_for_change(sandbox, due);
        } else {
            usec_t removal = removal_due(sandbox);
            owner_start_at(sandbox, MIN(due, removal));
            return true;
        }
    }
    return false;
}

static int dismantle(Sandbox *sandbox, bool ever_ran, Error *err) {
    const char *id = sandbox_id(sandbox);
    _locked_ Lock *turn = lock_hold_shared(&sandbox->storing, 1);
    TRY(sandbox->has_jail ? jail_dismantle(id, err) : 0);
    sandbox->has_jail = false;
    cond_broadcast(&sandbox->egress.changed);
    TRY(folder_remove(&sandbox->folder, err));

    /* If this cannot be stored, the next server removes it again and finds nothing to do. */
    if (ever_ran) {
        sandbox_enter(sandbox, SANDBOX_REMOVED, NULL);
        if (spec_outlasts_client(&sandbox->spec))
            database_flush(sandbox->node->database, NULL);
    } else {
        sandbox->state = SANDBOX_REMOVED;
        sandbox_announce(sandbox);
        ledger_discard(sandbox);
        store_forget_sandbox(sandbox->node->database, id, NULL);
    }
    return 0;
}

/* It stays listed, as "removing", until nothing of it is left. */
static void remove_persistently(Sandbox *sandbox) {
    bool ever_ran = sandbox->state != SANDBOX_STARTING;
    if (sandbox->state != SANDBOX_REMOVING)
        sandbox_enter(sandbox, SANDBOX_REMOVING, NULL);
    Error why;
    error_format(&why, "the sandbox has been removed%s%s", sandbox->reason.message[0] ? ": " : "",
                 sandbox->reason.message);
    channel_stop(&sandbox->machine.channel, why.message);
    terms_release(sandbox->node, sandbox->spec.tenant, json_object_get(spec_terms(&sandbox->spec), "policy"));

    while (dismantle(sandbox, ever_ran, &sandbox->removal_trouble) < 0 && !sandbox->node->stopping) {
        log_line("cannot remove sandbox %s yet: %s", sandbox_id(sandbox), sandbox->removal_trouble.message);
        sandbox->failed_removals++;
        cond_broadcast(&sandbox->changed);
        cond_wait(&sandbox->changed, after(MIN(sandbox->failed_removals, 60) * SEC));
    }
}

static void abandon(Sandbox *sandbox) {
    sandbox->is_unlisted = true;
    cond_broadcast(&sandbox->audit_grew);
    cond_broadcast(&sandbox->changed);
    node_drop(sandbox->node, sandbox);
}

static void own(void *argument) {
    Sandbox *sandbox = argument;
    if (supervise(sandbox))
        return;
    sandbox->remove_requested |= sandbox->state == SANDBOX_STARTING;
    sandbox_let_go(sandbox);
    if (sandbox->remove_requested)
        remove_persistently(sandbox);
    abandon(sandbox);
}

void owner_start(Sandbox *sandbox) {
    fiber_spawn(&sandbox->node->owners, own, sandbox);
}

static void end_dormancy(Sandbox *sandbox) {
    sandbox->node->n_dormant--;
    timer_free(TAKE(sandbox->dormancy));
    if (sandbox->is_overdue)
        TAILQ_REMOVE(&sandbox->node->overdue, sandbox, overdue_link);
    sandbox->is_overdue = false;
}

void owner_notify(Sandbox *sandbox) {
    if (sandbox->dormancy) {
        end_dormancy(sandbox);
        owner_start(sandbox);
    }
    cond_broadcast(&sandbox->changed);
}

void owner_dismiss(Sandbox *sandbox) {
    end_dormancy(sandbox);
    abandon(sandbox);
}

/* Takes the next from the queue only when the owner of the last has left, or has settled in to stay. */
static void serve_overdue(void *argument) {
    Node *node = argument;
    while (!TAILQ_EMPTY(&node->overdue)) {
        _sandbox_ Sandbox *sandbox = sandbox_ref(TAILQ_FIRST(&node->overdue));
        owner_notify(sandbox);
        while (!sandbox->dormancy && !sandbox->is_unlisted && !sandbox->failed_removals &&
               !(sandbox->is_adopted && sandbox_is_live(sandbox)))
            cond_wait_shielded(&sandbox->changed);
    }
}

static void on_timer(void *argument) {
    Sandbox *sandbox = argument;
    Node *node = sandbox->node;
    sandbox->is_overdue = true;
    TAILQ_INSERT_TAIL(&node->overdue, sandbox, overdue_link);
    if (node->overdue_servers.count < MAX_OVERDUE_AT_ONCE)
        fiber_spawn(&node->overdue_servers, serve_overdue, node);
}

void owner_start_at(Sandbox *sandbox, usec_t deadline) {
    sandbox->dormancy = timer_new(deadline, on_timer, sandbox);
    sandbox->node->n_dormant++;
    cond_broadcast(&sandbox->changed);
    cond_broadcast(&sandbox->node->changed);
}
