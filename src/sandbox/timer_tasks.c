#include "sandbox/timer_tasks.h"

#include "node/node.h"
#include "sandbox/lifecycle.h"
#include "vmm/platform.h"

#define QUESTION_TIMEOUT (10 * SEC)
#define RETRY_TIME (1 * MINUTE)

/* The steps that are still ahead of it. */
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

usec_t idle_due(const Sandbox *sandbox) {
    if (sandbox->awaits_disk_space) /* it may well have work to do */
        return NEVER;
    IdlePolicy steps = steps_left(sandbox);
    usec_t first = MIN(MIN(steps.pause, steps.suspend), steps.remove), idle = idle_time(sandbox);
    usec_t due = first == NEVER ? NEVER : first > idle ? after(first - idle) : 0;
    return MAX(due, sandbox->next_idle_step);
}

/* One that does not answer counts as busy. */
static void ask_around(Sandbox *sandbox) {
    _buf_ Buf answer = {};
    channel_ask_within(&sandbox->machine.channel, REQ_IDLE_TIME, STR(""), QUESTION_TIMEOUT, &answer, NULL);
    usec_t commands = field_uint(buf_str(&answer), TAG_TIMEOUT),
           connections = egress_quiet_for(&sandbox->egress);
    usec_t now = clock_wall();
    sandbox->last_active = MAX(sandbox->last_active, now - MIN(MIN(commands, connections), now));
}

/* Nobody asked for this, so it must not cost a sandbox its processes. */
static int suspend_if_restorable(Sandbox *sandbox, Error *err) {
    usec_t idle = idle_time(sandbox);
    int r = platform_check_now(json_object_get(sandbox->spec.json, "platform"), sandbox->node->driver, err);
    if (idle_time(sandbox) < idle || sandbox->machine.channel.n_calls > 0)
        return 0;
    return r < 0 ? sandbox_pause(sandbox, NULL, NULL) ?: r : sandbox_suspend(sandbox, NULL, err);
}

int idle_step(Sandbox *sandbox, void *unused, Error *err) {
    const Channel *channel = &sandbox->machine.channel;
    if (channel->n_calls == 0 && sandbox->state == SANDBOX_RUNNING)
        ask_around(sandbox);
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
