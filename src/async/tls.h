/* TLS settings for a Conn, as client or server. The caller frees each context. */
#pragma once

#include <openssl/ssl.h>

#include "async/conn.h"
#include "crypto/openssl.h"

DEFINE_CLEANUP(SSL *, SSL_free)
DEFINE_CLEANUP(SSL_CTX *, SSL_CTX_free)

/* TLS 1.2 or later, offering HTTP/1.1, with no session resumption. */
SSL_CTX *tls_context_new(const SSL_METHOD *method);

/* Makes a server accept HTTP/2 as well. */
void tls_accept_http2(SSL_CTX *context);
bool tls_speaks_http2(const SSL *session);

/* Makes a client's handshake succeed only with a certificate for `name`, which may be an address. */
bool tls_expect_name(SSL *session, const char *name);

/* For connections to upstream servers. Trusts only `roots`, which is PEM. */
SSL_CTX *tls_client_context_new(Str roots);

/* Succeeds only if the upstream's certificate verifies for `name`. Yields. */
int tls_connect(SSL_CTX *context, Conn *conn, const char *name, bool offer_http2, usec_t deadline,
                Error *err);
