/* Whether there is room for one more sandbox. */
#pragma once

#include "sandbox/fleet.h"

/* -EDQUOT if the tenant has no room, -ENOMEM or -ENOSPC if the host has none, and -ERANGE if there never
 * could be any. */
int admission_check(const Fleet *fleet, const SandboxSpec *spec, Error *err);
