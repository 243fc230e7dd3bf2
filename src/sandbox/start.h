/* An owner's first operation; see owner.h. */
#pragma once

#include "sandbox/sandbox.h"

/* For the pool, with no owner. */
int sandbox_start_as_spare(Sandbox *spare, Error *err);

/* Restores a new sandbox from its template, or from the `origin` that its parent or its build left it. One
 * that was a spare needs only its terms. */
int sandbox_start(Sandbox *sandbox, void *unused, Error *err);

/* Takes up one that an earlier server left, perhaps in the middle of an operation. */
int sandbox_adopt(Sandbox *sandbox, void *unused, Error *err);
