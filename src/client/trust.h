/* Trusting the server's certificate. Its CA is the one that AIRLOCK_CA_FILE names, or on the server's own
 * host the home's, or one of the system's. The server itself is never asked which to trust. */
#pragma once

#include <openssl/types.h>

#include "base/json.h"

int trust_load(SSL_CTX *context, Error *err);

/* Only those of AIRLOCK_CA_FILE. Returns 1 if that is set. */
int trust_load_named(SSL_CTX *context, Error *err);

/* Adds to `variables` those that make other programs trust that CA, beside all that they trust now. Writes
 * the files that they name. */
int trust_variables(json_t *variables, Error *err);
