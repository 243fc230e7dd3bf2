#include "sandbox/owner.h"

#include "base/log.h"
#include "sandbox/checkpoints.h"
#include "sandbox/fleet.h"
#include "sandbox/idle.h"
#include "sandbox/run.h"
#include "sandbox/start.h"
#include "sandbox/terms.h"
#include "sandbox/timeout.h"

#include "sandbox/sleep.h"
#include "store/sandboxes.h"

typedef struct Operation {
    Sandbox *sandbox;
    Work work;
    void *argument;
    Error *err;
    int result;
    bool has_begun, has_returned, is_done;
    TAILQ_ENTRY(Operation) link;
} Operation;

static const struct Chore {
    const char *name;
    usec_t (*due)(const Sandbox *sandbox);
    Work work;
} chores[] = {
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
    if (expired && !sandbox->doomed)
        error_format(&sandbox->reason, "its time to live ran out");
    sandbox->doomed |= expired || sandbox->lease_deadline <= clock_now();
    return !sandbox->doomed && !sandbox->fleet->stopping;
}

static void wait_for_change(Sandbox *sandbox, usec_t deadline) {
    usec_t end = end_of_life(sandbox);
    cond_wait(&sandbox->changed, MIN(MIN(sandbox->lease_deadline, end), deadline));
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

    sandbox->is_busy = sandbox->is_closing = sandbox->is_waking = false;
    accounts_update(sandbox);
    operation->is_done = true;
    cond_broadcast(&sandbox->changed);
    if (!sandbox_is_live(sandbox))
        cond_broadcast(&sandbox->fleet->changed);
    return operation->result;
}

int sandbox_perform(Sandbox *sandbox, Work work, void *argument, Error *err) {
    Operation operation = {.work = work, .argument = argument, .err = err};
    int r = 0;
    TAILQ_INSERT_TAIL(&sandbox->operations, &operation, link);
    cond_broadcast(&sandbox->changed);
    while (!operation.has_begun && !sandbox->doomed && !sandbox->abandoned && r == 0)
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

/* Does the one that is most overdue, or else waits. */
static void do_chore(Sandbox *sandbox) {
    const struct Chore *first = chores;
    FOR_EACH(chore, chores)
        if (chore->due(sandbox) < first->due(sandbox))
            first = chore;
    usec_t due = first->due(sandbox);
    if (due > clock_now()) {
        wait_for_change(sandbox, due);
        return;
    }
    Error err = {};
    int r = perform(sandbox, &(Operation){.work = first->work, .err = &err});
    if (r < 0 && r != -ECANCELED)
        log_line("cannot %s sandbox %s: %s", first->name, sandbox_id(sandbox), err.message);
}

/* Its disk stays, to be booted. */
static void fail_sandbox(Sandbox *sandbox) {
    Error err;
    if (sandbox->state != SANDBOX_FAILED && sandbox_enter(sandbox, SANDBOX_FAILED, &err) < 0)
        log_line("%s", err.message);
    if (sandbox_halt(sandbox, &err) < 0)
        log_line("%s", err.message);
}

static void supervise(Sandbox *sandbox) {
    Error why = {};
    bool is_new = sandbox->state == SANDBOX_STARTING;
    int r = perform(sandbox, &(Operation){.work = is_new ? sandbox_start : sandbox_adopt, .err = &why});
    if (r < 0 && keep_owning(sandbox)) {
        sandbox_end(sandbox, &why);
        sandbox->result = is_new ? r : 0;
        sandbox->doomed = is_new;
    }

    while (keep_owning(sandbox)) {
        Operation *next = TAILQ_FIRST(&sandbox->operations);
        if (sandbox->ended) {
            fail_sandbox(sandbox);
        } else if (next) {
            TAILQ_REMOVE(&sandbox->operations, next, link);
            perform(sandbox, next);
        } else {
            do_chore(sandbox);
        }
    }
}

static int dismantle(Sandbox *sandbox, bool ever_ran, Error *err) {
    const char *id = sandbox_id(sandbox);
    TRY(sandbox->has_jail ? jail_dismantle(id, err) : 0);
    sandbox->has_jail = false;
    cond_broadcast(&sandbox->egress.changed);
    TRY(folder_remove(&sandbox->folder, err));

    /* If this cannot be stored, the next server removes it again and finds nothing to do. */
    if (ever_ran) {
        sandbox_enter(sandbox, SANDBOX_REMOVED, NULL);
    } else {
        sandbox->state = SANDBOX_REMOVED;
        sandbox_announce(sandbox);
        ledger_discard(sandbox);
        store_forget_sandbox(sandbox->fleet->database, id, NULL);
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
    terms_release(sandbox->fleet, sandbox->spec.tenant,
                  json_object_get(spec_terms(&sandbox->spec), "policy"));

    while (dismantle(sandbox, ever_ran, &sandbox->removal_trouble) < 0 && !sandbox->fleet->stopping) {
        log_line("cannot remove sandbox %s yet: %s", sandbox_id(sandbox), sandbox->removal_trouble.message);
        sandbox->failed_removals++;
        cond_broadcast(&sandbox->changed);
        cond_wait(&sandbox->changed, after(MIN(sandbox->failed_removals, 60) * SEC));
    }
}

void sandbox_own(void *argument) {
    _sandbox_ Sandbox *sandbox = argument;
    if (keep_owning(sandbox))
        supervise(sandbox);
    sandbox->doomed |= sandbox->state == SANDBOX_STARTING;
    sandbox_let_go(sandbox);
    if (sandbox->doomed)
        remove_persistently(sandbox);
    sandbox->abandoned = true;
    cond_broadcast(&sandbox->audit_grew);
    cond_broadcast(&sandbox->changed);
    fleet_drop(sandbox->fleet, sandbox);
}
