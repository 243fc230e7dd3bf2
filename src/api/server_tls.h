/* TLS on the API's TCP port. The key and the certificates come from the launcher, as PEM in a read-only
 * memfd. */
#pragma once

#include "async/conn.h"
#include "async/tls.h"

/* Replaces `*current`, unless the memfd is empty, which means plain HTTP. Connections that are open keep the
 * context that they began with. */
int server_tls_load(SSL_CTX **current, int identity, Error *err);

/* Completes the handshake, or tells a client that speaks plain HTTP what is wrong. `*context` is read only
 * once the client has spoken, as it may be replaced before then. Yields. */
int server_tls_accept(SSL_CTX *const *context, Conn *conn);

/* Appends the certificate's first name that is not a wildcard, if it has one. */
bool server_tls_put_name(const SSL_CTX *context, Buf *out);
