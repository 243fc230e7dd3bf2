/* What an owner does to its sandbox without being asked: it pings the VMM, applies the timeout and the idle
 * policy, takes automatic checkpoints, retries a failed cleanup, and follows the host's disk guard.
 *
 * No task has a timer of its own. Each computes from the sandbox when it is next due, and the owner sleeps
 * until the earliest of those, or until something changes. */
#pragma once

#include "sandbox/sandbox.h"

typedef struct {
    const char *verb;                      /* completes "cannot ... sandbox ID" */
    usec_t (*due)(const Sandbox *sandbox); /* a deadline, or NEVER; does not yield */
    SandboxOperation run;
    bool is_urgent; /* it goes ahead of waiting operations */
} TimerTask;

/* The task that is due first, which may be never. */
const TimerTask *timer_task_next(const Sandbox *sandbox);
