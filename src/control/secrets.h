/* Which secrets a node is told of, and may then fetch. Every call yields. */
#pragma once

#include "control/node_call.h"

/* Gives the call the descriptions of the secrets that `policy` names, as far as they exist and its caller may
 * use them.
 * `*names` gets those, as an array. The node refuses a policy that names any other. */
int secrets_offer(NodeCall *call, const json_t *policy, json_t **names, Error *err);

/* Deletes the temporary secrets that sandboxes have stopped using: the tenant's, or with NULL anyone's.
 * Returns 1 if there may be more. */
int secrets_release_unused(Service *service, const char *tenant, Error *err);
