/* The one fiber that owns a sandbox.
 *
 * Only the owner changes a sandbox's state. Everyone else holds a reference and hands it operations, which it
 * runs one at a time, between the chores that its own timers bring up. Removal and shutdown cancel the one
 * under way.
 *
 * An operation may so be cut short at any moment, as it may by a crash. Each therefore prepares in a draft,
 * and takes effect with one rename. What it leaves before or after that, the next server's adoption puts
 * right.
 *
 * A host may store far more sandboxes than a process can have fibers. So when a sandbox is out of memory and
 * nothing is due, its owner leaves, and the sandbox is dormant: it has only a timer. A request gets it a new
 * owner at once. Timers go through a queue, since thousands may run out together. */
#pragma once

#include "sandbox/sandbox.h"

typedef int (*SandboxOperation)(Sandbox *sandbox, void *argument, Error *err);

/* Each is for a sandbox that has just been listed: gives it an owner now, or once `deadline` has passed. */
void owner_start(Sandbox *sandbox);
void owner_start_at(Sandbox *sandbox, usec_t deadline);

/* Tells the owner that something has changed, and starts one if the sandbox is dormant. */
void owner_notify(Sandbox *sandbox);

/* Takes a dormant sandbox off the fleet's list, and leaves all that is stored of it. */
void owner_dismiss(Sandbox *sandbox);

/* Waits for the owner to have run `work`. Once begun, that is finished even if the caller is cancelled. */
int sandbox_perform(Sandbox *sandbox, SandboxOperation work, void *argument, Error *err);
