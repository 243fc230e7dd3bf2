/* The key and the certificates with which the server speaks TLS: the operator's, or else the home's own.
 *
 * The home's own come from a CA that signs nothing else. Clients trust that CA, so the certificate can be
 * replaced whenever it grows old or the host gains an address. It is not the CA that guests trust, which
 * certifies any allowed host to a gateway. Only root can read its key. */
#pragma once

#include "config/config.h"

/* Appends them as PEM. Makes or renews the home's own first, if need be. It blocks. */
int server_certificate_get(const Config *config, Buf *out, Error *err);
