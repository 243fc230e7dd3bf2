/* Translates E2B's rules that set headers into the secrets of a policy.
 *
 * A rule never widens a secret: it must lie within the secret's own destinations. The one exception is a
 * secret that the same key stored without destinations, which gets its first ones from the rule. */
#pragma once

#include "service/caller.h"

/* Adds "secrets" to `policy`. A literal credential in `rules` is stored as a temporary secret, and replaced
 * in `rules` by a reference. So pass `policy` to service_release_temporary_secrets() afterwards, even if this
 * fails. Yields. */
int header_rules_apply(const Caller *caller, json_t *rules, json_t *policy, Error *err);
