/* Which secrets a node is told of, and may then fetch. Every call yields. */
#pragma once

#include "control/node_call.h"

/* Gives the call the descriptions of the secrets that `policy` names, as far as they exist and its caller may
 * use them.
 * `*names` gets those, as an array. The node refuses a policy that names any other. */
int secrets_offer(NodeCall *call, const json_t *policy, json_t **names, Error *err);

/* Deletes the secret if it is temporary, and no sandbox has it. */
int secrets_release(Service *service, const char *tenant, const char *name, Error *err);
