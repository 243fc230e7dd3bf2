/* Which CAs the client trusts for the server's certificate: the one that AIRLOCK_CA_FILE names, or else the
 * system's and, on the server's own host, the home's. The server is never asked which to trust. */
#pragma once

#include <openssl/types.h>

#include "base/error.h"

#define MAX_CA_FILE (16 * MIB)

int trust_load(SSL_CTX *context, Error *err);

/* Loads only AIRLOCK_CA_FILE. Returns 1 if that is set. */
int trust_load_named(SSL_CTX *context, Error *err);

/* The path of the home's CA, or NULL if this user cannot read one. The caller frees it. */
char *trust_find_home_ca(void);
