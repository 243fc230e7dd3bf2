/* Whether there is room. Each refusal is -EDQUOT if the tenant has none, -ENOMEM or -ENOSPC if the host has
 * none, and -ERANGE if there never could be any. */
#pragma once

#include "sandbox/fleet.h"

/* For that many more sandboxes. */
int admission_check(const Fleet *fleet, const SandboxSpec *spec, size_t count, Error *err);

/* For a sandbox to have a VMM again. The room is its until the operation ends. */
int admission_to_wake(Sandbox *sandbox, Error *err);

/* For a save or a template, whose size is not known beforehand. */
int admission_to_store(const Fleet *fleet, const char *tenant, Error *err);

/* For the pool to keep its spares, and that many more of `size`. No sandbox is refused for their sake. */
bool admission_for_spares(const Fleet *fleet, const VmSize *size, size_t more);
