/* The key and certificates for the server's TLS port: the operator's if configured, and otherwise ones
 * that Airlock issues itself.
 *
 * Those come from a CA in the home that signs nothing else, and whose key only root can read. Clients
 * trust the CA, so the certificate can be replaced when it nears expiry or the host gains an address. This
 * is not the CA that guests trust, which signs certificates for gateways. */
#pragma once

#include "config/config.h"

/* Appends them as PEM, after issuing or renewing the certificate if necessary. It blocks. */
int server_certificate_get(const Config *config, Buf *out, Error *err);

/* Appends the names that such a certificate has, as certificate_issue() takes them. It blocks. */
int server_certificate_list_names(const Config *config, Buf *out, Error *err);
