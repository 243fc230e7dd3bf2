#include "sandbox/timer_tasks.h"

#include "guest_client/system.h"
#include "sandbox/checkpoints.h"
#include "sandbox/gateway_link.h"
#include "sandbox/lifecycle.h"
#include "sandbox/vm_control.h"
#include "vmm/platform.h"

#define IDLE_QUERY_TIMEOUT (10 * SEC)
#define RETRY_TIME (1 * MINUTE)

/* The node pauses the VMM itself, and sets `awaits_host`. This task makes the state agree with that, and lets
 * the guest run again when it may. */
static usec_t host_pause_due(const Sandbox *sandbox) {
    bool is_behind = sandbox_accepts(sandbox, ON_PAUSE) ||
                     (sandbox_accepts(sandbox, ON_UNPAUSE) && !host_must_pause(sandbox));
    return sandbox->awaits_host && is_behind ? 0 : NEVER;
}

static int host_pause_step(Sandbox *sandbox, void *unused, Error *err) {
    if (sandbox_accepts(sandbox, ON_PAUSE)) {
        sandbox->is_stopping_guest = true;
        int r = sandbox_freeze(sandbox, 0, err);
        sandbox_transition(sandbox, ON_PAUSE,
                           *sandbox->host->lease_has_ended
                               ? "its node has lost touch with the fleet; it carries on when that is back"
                               : "the host's disk is full; it carries on when there is room",
                           NULL);
        return r;
    }
    sandbox->awaits_host = false;
    TRY(sandbox_thaw(sandbox, err));
    sandbox->last_active = clock_wall();
    sandbox_transition(sandbox, ON_UNPAUSE, "", NULL);
    return 0;
}

/* The fence may have stopped the VMM. */
static usec_t watchdog_due(const Sandbox *sandbox) {
    return sandbox_is_live(sandbox) && !*sandbox->host->lease_has_ended ? sandbox->next_ping : NEVER;
}

/* A VMM that leaves a ping unanswered for the whole watchdog time counts as lost. */
static int watchdog_ping(Sandbox *sandbox, void *unused, Error *err) {
    const VmmDriver *driver = sandbox->machine.driver;
    Vm vm = sandbox->machine.vm;
    vm.timeout = sandbox->host->config->watchdog;
    int r = driver->ping(&vm, NULL);
    sandbox->awaits_host |= r == -ENOSPC && sandbox->state == SANDBOX_RUNNING;
    if (r == -ETIMEDOUT && !*sandbox->host->lease_has_ended) {
        error_format(err, "%s has hung: it did not answer for %d seconds", driver->name,
                     (int)(vm.timeout / SEC));
        sandbox_report_vmm_lost(sandbox, err);
    }
    sandbox->next_ping = after(vm.timeout / 4);
    return 0;
}

/* A suspended or failed sandbox still has a jail only if removing that failed. */
static usec_t cleanup_due(const Sandbox *sandbox) {
    return sandbox->has_jail && !sandbox_is_live(sandbox) ? sandbox->next_cleanup : NEVER;
}

static usec_t timeout_due(const Sandbox *sandbox) {
    const SandboxSpec *spec = &sandbox->spec;
    usec_t now = clock_wall();
    bool is_counting = sandbox_is_live(sandbox)
                           ? sandbox_has_timeout(sandbox)
                           : sandbox->state == SANDBOX_FAILED && spec->expiry == EXPIRY_TIMEOUT_REMOVES;
    return !is_counting ? NEVER : spec->expires > now ? after(spec->expires - now) : 0;
}

static int timeout_step(Sandbox *sandbox, void *unused, Error *err) {
    if (sandbox->spec.expiry == EXPIRY_TIMEOUT_REMOVES) {
        error_format(&sandbox->reason, "its timeout ran out");
        sandbox_request_removal(sandbox);
        return 0;
    }
    int r = sandbox_suspend(sandbox, NULL, err);
    if (r < 0 && r != -ECANCELED)
        sandbox_set_expiry(sandbox, clock_wall() + RETRY_TIME, NULL);
    return r;
}

/* A sandbox is idle while no request is open on it, no command runs in it, and its gateway has no connection.
 * Nothing is polled: the guest and the gateway are asked how long they have been idle only when a step of the
 * idle policy seems due. This returns the steps that still apply, with NEVER for the others. */
static IdlePolicy steps_left(const Sandbox *sandbox) {
    const IdlePolicy *policy = &sandbox->spec.idle;
    return (IdlePolicy){.pause = sandbox->state == SANDBOX_RUNNING && policy->pause ? policy->pause : NEVER,
                        .suspend = sandbox_is_live(sandbox) && policy->suspend ? policy->suspend : NEVER,
                        .remove = policy->remove ?: NEVER};
}

static usec_t idle_time(const Sandbox *sandbox) {
    usec_t now = clock_wall(), last = MAX(sandbox->last_active, sandbox->machine.channel.last_used);
    return now - MIN(now, last);
}

static usec_t idle_due(const Sandbox *sandbox) {
    if (sandbox->awaits_host) /* it is held up, not idle */
        return NEVER;
    IdlePolicy steps = steps_left(sandbox);
    usec_t first = MIN(MIN(steps.pause, steps.suspend), steps.remove), idle = idle_time(sandbox);
    usec_t due = first == NEVER ? NEVER : first > idle ? after(first - idle) : 0;
    return MAX(due, sandbox->next_idle_step);
}

/* A guest or a gateway that does not answer counts as busy. */
static void refresh_last_active(Sandbox *sandbox) {
    usec_t commands = 0;
    guest_idle_time(&sandbox->machine.channel, IDLE_QUERY_TIMEOUT, &commands, NULL);
    usec_t connections = gateway_link_idle_time(&sandbox->gateway);
    usec_t now = clock_wall();
    sandbox->last_active = MAX(sandbox->last_active, now - MIN(MIN(commands, connections), now));
}

/* A save that this host could not restore would lose the processes. Nobody asked for that, so such a sandbox
 * is only paused. */
static int suspend_if_restorable(Sandbox *sandbox, Error *err) {
    usec_t idle = idle_time(sandbox);
    int r = platform_check_now(sandbox->spec.platform, sandbox->host->driver, err);
    if (idle_time(sandbox) < idle || sandbox->machine.channel.n_calls > 0)
        return 0;
    return r < 0 ? sandbox_pause(sandbox, NULL, NULL) ?: r : sandbox_suspend(sandbox, NULL, err);
}

static int idle_step(Sandbox *sandbox, void *unused, Error *err) {
    const Channel *channel = &sandbox->machine.channel;
    if (channel->n_calls == 0 && sandbox->state == SANDBOX_RUNNING)
        refresh_last_active(sandbox);
    if (channel->n_calls > 0)
        sandbox->last_active = clock_wall();

    IdlePolicy steps = steps_left(sandbox);
    usec_t idle = idle_time(sandbox);
    int r = 0;
    if (idle >= steps.remove) {
        error_format(&sandbox->reason, "it was idle for too long");
        sandbox_request_removal(sandbox);
    } else if (idle >= steps.suspend) {
        r = suspend_if_restorable(sandbox, err);
    } else if (idle >= steps.pause) {
        r = sandbox_pause(sandbox, NULL, err);
    }
    sandbox->next_idle_step = r < 0 ? after(RETRY_TIME) : 0;
    return r;
}

static usec_t checkpoint_due(const Sandbox *sandbox) {
    bool applies = sandbox->spec.checkpoint_every && sandbox->state == SANDBOX_RUNNING;
    return applies ? sandbox->next_checkpoint : NEVER;
}

/* Of two that are due at the same time, the earlier in this list goes first. The first is urgent because a
 * request must find the sandbox paused. */
static const TimerTask tasks[] = {
    {"pause or resume", host_pause_due, host_pause_step, .is_urgent = true},
    {"ping the VMM of", watchdog_due, watchdog_ping},
    {"clean up after", cleanup_due, sandbox_clean_up},
    {"apply the timeout of", timeout_due, timeout_step},
    {"apply the idle policy of", idle_due, idle_step},
    {"checkpoint", checkpoint_due, sandbox_checkpoint_automatically},
};

const TimerTask *timer_task_next(const Sandbox *sandbox) {
    const TimerTask *first = tasks;
    FOR_EACH(task, tasks)
        if (task->due(sandbox) < first->due(sandbox))
            first = task;
    return first;
}
