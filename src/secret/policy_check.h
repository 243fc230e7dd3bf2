/* Checks that a policy's rules and a secret's destinations work together. No I/O. */
#pragma once

#include "policy/policy.h"

/* `secret` is the vault's description of it. Fails if a rule stops the gateway from injecting the secret.
 * Appends to `warnings` if no rule allows a destination, or if the secret could bypass a git rule. */
int secret_check_policy(const Policy *policy, const json_t *secret, json_t *warnings, Error *err);
