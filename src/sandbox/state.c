#include "sandbox/state.h"

#include "base/str.h"

/* A rollback is ON_SUSPEND and then ON_RESTORE. A fork or a checkpoint changes no state. */
static const struct {
    SandboxState from;
    SandboxEvent event;
    SandboxState to;
} transitions[] = {
    {SANDBOX_STARTING, ON_START, SANDBOX_RUNNING},
    {SANDBOX_STARTING, ON_REMOVE, SANDBOX_REMOVING},

    {SANDBOX_RUNNING, ON_PAUSE, SANDBOX_PAUSED},
    {SANDBOX_RUNNING, ON_SUSPEND, SANDBOX_SUSPENDED},
    {SANDBOX_RUNNING, ON_VMM_LOST, SANDBOX_FAILED},
    {SANDBOX_RUNNING, ON_REMOVE, SANDBOX_REMOVING},

    {SANDBOX_PAUSED, ON_UNPAUSE, SANDBOX_RUNNING},
    {SANDBOX_PAUSED, ON_SUSPEND, SANDBOX_SUSPENDED},
    {SANDBOX_PAUSED, ON_VMM_LOST, SANDBOX_FAILED},
    {SANDBOX_PAUSED, ON_REMOVE, SANDBOX_REMOVING},

    {SANDBOX_SUSPENDED, ON_RESTORE, SANDBOX_RUNNING},
    {SANDBOX_SUSPENDED, ON_VMM_LOST, SANDBOX_FAILED}, /* adoption has found neither a save nor a VMM */
    {SANDBOX_SUSPENDED, ON_REMOVE, SANDBOX_REMOVING},

    {SANDBOX_FAILED, ON_SUSPEND, SANDBOX_SUSPENDED},
    {SANDBOX_FAILED, ON_RESTORE, SANDBOX_RUNNING},
    {SANDBOX_FAILED, ON_REMOVE, SANDBOX_REMOVING},

    {SANDBOX_REMOVING, ON_REMOVED, SANDBOX_REMOVED},
};

static const char *const names[] = {
    [SANDBOX_STARTING] = "starting",   [SANDBOX_RUNNING] = "running", [SANDBOX_PAUSED] = "paused",
    [SANDBOX_SUSPENDED] = "suspended", [SANDBOX_FAILED] = "failed",   [SANDBOX_REMOVING] = "removing",
    [SANDBOX_REMOVED] = "removed",
};

int sandbox_state_after(SandboxState state, SandboxEvent event) {
    FOR_EACH(transition, transitions)
        if (transition->from == state && transition->event == event)
            return (int)transition->to;
    return -EINVAL;
}

const char *sandbox_state_name(SandboxState state) {
    return names[state];
}

int sandbox_state_parse(const char *name) {
    FOR_EACH(known, names)
        if (streq(*known, name))
            return (int)(known - names);
    return -EINVAL;
}
