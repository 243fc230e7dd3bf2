/* Makes other programs, such as E2B's SDKs, trust the server's CA as well as all that they trust already. */
#pragma once

#include "base/json.h"

/* Writes bundles of certificates, and adds to `variables` the environment variables that name them. Blocks.
 */
int ca_bundle_variables(json_t *variables, Error *err);
