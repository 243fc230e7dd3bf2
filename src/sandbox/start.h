/* An owner's first operation: starting a new sandbox, or adopting one that an earlier server left.
 * All of these yield. */
#pragma once

#include "sandbox/sandbox.h"

/* Restores a new sandbox from its template's snapshot, or from the `origin` that its parent or its build has
 * prepared. One that was taken from the pool is running already, and needs only its policy. */
int sandbox_start(Sandbox *sandbox, void *unused, Error *err);

/* Restores a spare for the pool. A spare has no owner. */
int sandbox_start_as_spare(Sandbox *spare, Error *err);

/* Works out from its folder and its VMM which state a sandbox is really in, since the earlier server may
 * have crashed in the middle of an operation, and completes or undoes that. */
int sandbox_adopt(Sandbox *sandbox, void *unused, Error *err);
