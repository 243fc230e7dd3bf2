#include "sandbox/owner.h"

#include "base/log.h"
#include "sandbox/lifecycle.h"
#include "sandbox/start.h"
#include "sandbox/timer_tasks.h"
#include "sandbox/vm_control.h"

static usec_t ttl_deadline(const Sandbox *sandbox) {
    usec_t expires = sandbox_has_timeout(sandbox) ? 0 : sandbox->spec.expires, now = clock_wall();
    return expires && sandbox->state != SANDBOX_STARTING ? after(expires - MIN(expires, now)) : NEVER;
}

/* False once the sandbox is to be removed, or the server is stopping. The time to live and the lease are
 * checked here and not by timer tasks, because they must interrupt an operation. */
static bool keep_owning(Sandbox *sandbox) {
    bool expired = ttl_deadline(sandbox) <= clock_now();
    if (expired && !sandbox->remove_requested)
        error_format(&sandbox->reason, "its time to live ran out");
    sandbox->remove_requested |= expired || sandbox->lease_deadline <= clock_now();
    return !sandbox->remove_requested && !server_is_stopping(sandbox);
}

/* `deadline`, or the end of the time to live or of the lease if that comes first. */
static usec_t next_wakeup(const Sandbox *sandbox, usec_t deadline) {
    usec_t end = ttl_deadline(sandbox);
    return MIN(MIN(sandbox->lease_deadline, end), deadline);
}

static void call_operation(void *argument) {
    OperationRun *run = argument;
    run->result = run->operation(run->sandbox, run->argument, run->err);
    run->has_returned = true;
    cond_broadcast(&run->sandbox->changed);
}

/* The operation gets a fiber of its own, so that the owner can cancel it. */
static int perform(Sandbox *sandbox, OperationRun *run) {
    FiberGroup worker = {};
    run->sandbox = sandbox;
    run->has_begun = true;
    fiber_spawn(&worker, call_operation, run);
    while (!run->has_returned && keep_owning(sandbox))
        cond_wait(&sandbox->changed, next_wakeup(sandbox, NEVER));
    fiber_group_stop(&worker);

    sandbox->is_stopping_guest = sandbox->is_waking = false;
    sandbox->host->recount(sandbox);
    run->is_done = true;
    cond_broadcast(&sandbox->changed);
    if (!sandbox_is_live(sandbox))
        cond_broadcast(sandbox->host->changed);
    return run->result;
}

static void run_task(Sandbox *sandbox, const TimerTask *task) {
    Error err = {};
    int r = perform(sandbox, &(OperationRun){.operation = task->run, .err = &err});
    if (r < 0 && r != -ECANCELED)
        log_line("cannot %s sandbox %s: %s", task->verb, sandbox_id(sandbox), err.message);
}

/* A failed sandbox keeps its disk, which can still be booted. */
static void handle_lost_vmm(Sandbox *sandbox) {
    Error err;
    if (sandbox_undo_resume(sandbox))
        return;
    if (sandbox_accepts(sandbox, ON_VMM_LOST) && sandbox_transition(sandbox, ON_VMM_LOST, "", &err) < 0)
        log_line("%s", err.message);
    if (sandbox_halt(sandbox, &err) < 0)
        log_line("%s", err.message);
}

static void start_or_adopt(Sandbox *sandbox) {
    Error why = {};
    bool is_new = sandbox->state == SANDBOX_STARTING;
    int r =
        perform(sandbox, &(OperationRun){.operation = is_new ? sandbox_start : sandbox_adopt, .err = &why});
    if (r < 0 && keep_owning(sandbox)) {
        sandbox_report_vmm_lost(sandbox, &why);
        sandbox->result = is_new ? r : 0;
        sandbox->remove_requested = is_new;
    }
    sandbox->is_adopted = true;
}

bool sandbox_own(Sandbox *sandbox, usec_t *ret_due) {
    while (keep_owning(sandbox)) {
        OperationRun *next = TAILQ_FIRST(&sandbox->operations);
        const TimerTask *task = timer_task_next(sandbox);
        usec_t due = sandbox->is_unreadable ? NEVER : task->due(sandbox);
        if (!sandbox->is_adopted) {
            start_or_adopt(sandbox);
        } else if (sandbox->vmm_is_lost) {
            handle_lost_vmm(sandbox);
        } else if (due <= clock_now() && (task->is_urgent || !next)) {
            run_task(sandbox, task);
        } else if (next) {
            TAILQ_REMOVE(&sandbox->operations, next, link);
            perform(sandbox, next);
        } else if (sandbox_is_live(sandbox)) {
            cond_wait(&sandbox->changed, next_wakeup(sandbox, due));
        } else {
            *ret_due = next_wakeup(sandbox, due);
            return true;
        }
    }
    sandbox->remove_requested |= sandbox->state == SANDBOX_STARTING;
    sandbox_detach(sandbox);
    if (sandbox->remove_requested)
        sandbox_tear_down(sandbox);
    return false;
}
