/* Cleanup attributes for OpenSSL's types, and its errors as ours. */
#pragma once

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "async/conn.h"
#include "base/error.h"
#include "base/str.h"

DEFINE_CLEANUP(BIO *, BIO_free)
DEFINE_CLEANUP(EVP_CIPHER_CTX *, EVP_CIPHER_CTX_free)
DEFINE_CLEANUP(EVP_PKEY *, EVP_PKEY_free)
DEFINE_CLEANUP(SSL *, SSL_free)
DEFINE_CLEANUP(SSL_CTX *, SSL_CTX_free)
DEFINE_CLEANUP(X509 *, X509_free)
DEFINE_CLEANUP(X509_EXTENSION *, X509_EXTENSION_free)

/* The last thing that went wrong in OpenSSL. */
const char *tls_reason(void);

#define fail_tls(err, what) fail((err), -EPROTO, "%s: %s", (what), tls_reason())

/* NULL if `pem` holds none. */
X509 *tls_parse_certificate(Str pem);
EVP_PKEY *tls_parse_key(Str pem);

/* Makes a client's handshake succeed only with a certificate for `name`, which may be an address. */
bool tls_expect_name(SSL *session, const char *name);

/* TLS 1.2 or later, HTTP/1.1, and settings that suit a Conn. */
SSL_CTX *tls_context_new(const SSL_METHOD *method);

void tls_accept_http2(SSL_CTX *context);
bool tls_speaks_http2(const SSL *session);

/* For upstreams. `roots` is PEM. */
SSL_CTX *tls_client_context_new(Str roots);

/* Succeeds only if the upstream's certificate verifies for `name`. */
int tls_connect(SSL_CTX *context, Conn *conn, const char *name, bool offer_http2, usec_t deadline,
                Error *err);
