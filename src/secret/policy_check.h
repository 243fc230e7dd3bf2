/* Where a policy may not do what its author meant. */
#pragma once

#include "policy/policy.h"

/* `secret` is the vault's description. Fails where a rule keeps the secret from being set, and adds to
 * `warnings` where it is of no use, or gets round a git rule. */
int secret_check_policy(const Policy *policy, const json_t *secret, json_t *warnings, Error *err);

/* Warns of an open port where a deny or ask rule's conditions would have a database or SSH refused. */
void policy_add_warnings(const Policy *policy, json_t *warnings);
