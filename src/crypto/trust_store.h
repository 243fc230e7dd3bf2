/* Trusted root certificates, each parsed only when a chain names it. To parse a system's whole bundle would
 * take longer than many handshakes, and megabytes. */
#pragma once

#include <openssl/x509.h>

#include "base/str.h"

/* Keeps a copy of what it needs of `pem`. */
void trust_store_add(X509_STORE *store, Str pem);
