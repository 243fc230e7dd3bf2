#pragma once

#include "sandbox/sandbox.h"

/* Restores a starting sandbox or adopts a running one, sets `is_ready`, and keeps its gateway going.
 * Returns when the VMM has gone, or with -ECANCELED. */
int sandbox_run(Sandbox *sandbox, Error *err);
