/* The one fiber that owns a sandbox.
 *
 * Only the owner changes a sandbox's state. Everyone else holds a reference and hands it operations, which it
 * runs one at a time, between the chores that its own timers bring up. Removal and shutdown cancel the one
 * under way.
 *
 * An operation may so be cut short at any moment, as it may by a crash. Each therefore prepares in a draft,
 * and takes effect with one rename. What it leaves before or after that, the next server's adoption puts
 * right. */
#pragma once

#include "sandbox/sandbox.h"

typedef int (*Work)(Sandbox *sandbox, void *argument, Error *err);

/* The owner's whole life; takes over one reference. */
void sandbox_own(void *sandbox);

/* Waits for the owner to have run `work`. Once begun, that is finished even if the caller is cancelled. */
int sandbox_perform(Sandbox *sandbox, Work work, void *argument, Error *err);
