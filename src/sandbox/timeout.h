/* A timeout is an end of life that counts only until the sandbox is suspended, and that may suspend it in
 * the place of removing it. The spec's "on_timeout" is what makes its `expires` one. */
#pragma once

#include "sandbox/sandbox.h"

/* What a sandbox gets each time that its guest comes into memory. */
#define TIMEOUT_ON_WAKING (5 * MINUTE)

bool sandbox_has_timeout(const Sandbox *sandbox);

/* A chore; see owner.h. */
usec_t timeout_due(const Sandbox *sandbox);
int timeout_step(Sandbox *sandbox, void *unused, Error *err);
