/* Giving sandboxes their owners, which are the fibers of sandbox/owner.h.
 *
 * A host may store far more sandboxes than a process can have fibers. So when a sandbox is out of memory and
 * nothing is due, its owner exits and the sandbox is dormant: it has only a timer. A request gets it a new
 * owner at once. Timers go through a queue instead, since thousands may fire together. Nothing here yields.
 */
#pragma once

#include "node/registry.h"

/* For a sandbox that has just been listed. The first gives it an owner now, and the second leaves it dormant
 * until `deadline`. */
void scheduler_start(Sandbox *sandbox);
void scheduler_start_at(Sandbox *sandbox, usec_t deadline);

/* Gives a dormant sandbox an owner. */
void scheduler_wake(Sandbox *sandbox);

/* Takes a dormant sandbox off the node's list, and leaves all that is stored of it. */
void scheduler_dismiss(Sandbox *sandbox);
