/* The states of a sandbox, and the table of the events that move it between them. Pure: no I/O, no yields.
 *
 * sandbox_transition() is the only code that changes the state of a sandbox, and it takes the new state from
 * this table. Operations ask the table whether they apply, with sandbox_accepts(). */
#pragma once

#include "base/macro.h"

typedef enum {
    SANDBOX_STARTING,
    SANDBOX_RUNNING,
    SANDBOX_PAUSED,    /* in memory, with its processors stopped */
    SANDBOX_SUSPENDED, /* saved to disk, with no VMM */
    SANDBOX_FAILED,    /* its VMM is lost; its disk and its checkpoints remain */
    SANDBOX_REMOVING,
    SANDBOX_REMOVED,
} SandboxState;

typedef enum {
    ON_START,   /* a new guest has answered */
    ON_PAUSE,   /* by request, for idleness, or because the host's disk is full */
    ON_UNPAUSE, /* for any of the reverse reasons */
    ON_SUSPEND, /* a save has taken the guest's place: by a suspend, a rollback, or a resume that is undone */
    ON_RESTORE, /* a new VMM has loaded a save, or a snapshot of the freshly booted disk */
    ON_VMM_LOST, /* it has exited or hung, and there is no save to go back to */
    ON_REMOVE,
    ON_REMOVED, /* nothing of it is left but its audit log */
} SandboxEvent;

/* The state that `event` leads to, or -EINVAL if it cannot happen in `state`. */
int sandbox_state_after(SandboxState state, SandboxEvent event);

/* The name that the API shows and the store keeps. */
const char *sandbox_state_name(SandboxState state);

/* Returns the state, or -EINVAL. */
int sandbox_state_parse(const char *name);
