/* How a policy and one of its secrets fit together. */
#pragma once

#include "policy/policy.h"

/* `secret` is the vault's description. Fails where a rule keeps the secret from being set, and adds to
 * `warnings` where it is of no use, or gets round a git rule. */
int advice_for_secret(const Policy *policy, const json_t *secret, json_t *warnings, Error *err);
