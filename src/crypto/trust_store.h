/* Adds root certificates to an OpenSSL store, and parses each only when a chain names it. Parsing a system's
 * whole bundle would cost every gateway megabytes, and more time than many handshakes. */
#pragma once

#include <openssl/x509.h>

#include "base/str.h"

/* The store keeps a copy of the certificates in `pem`. */
void trust_store_add(X509_STORE *store, Str pem);
