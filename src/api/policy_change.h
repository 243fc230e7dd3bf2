#pragma once

#include "api/request.h"

/* With a `rule`, adds that; otherwise `whole` replaces the policy. An agent stays under its key's ceiling.
 * An admin's rule is let through the ceiling, and an admin's whole policy needs none. Gives {"policy",
 * "warnings"}. */
int policy_change(const Caller *caller, Sandbox *sandbox, json_t *whole, json_t *rule, json_t **ret,
                  Error *err);
