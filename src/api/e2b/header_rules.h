/* E2B's rules that set headers, as secrets for a policy. A rule never widens a secret: it has to lie within
 * the secret's own destinations. It only gives the first ones to a secret that the caller stored with none.
 */
#pragma once

#include "api/request.h"

/* Adds "secrets" to `policy`. A credential that is spelled out in `rules` becomes a fleeting secret, and is
 * replaced there by a reference; so pass `policy` to terms_release() in the end, even after a failure. */
int header_rules_apply(const Caller *caller, json_t *rules, json_t *policy, Error *err);
