/* What every user of OpenSSL needs: cleanup attributes for its types, its errors as ours, and PEM parsing. */
#pragma once

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "base/error.h"
#include "base/str.h"

DEFINE_CLEANUP(BIO *, BIO_free)
DEFINE_CLEANUP(EVP_CIPHER_CTX *, EVP_CIPHER_CTX_free)
DEFINE_CLEANUP(EVP_PKEY *, EVP_PKEY_free)
DEFINE_CLEANUP(X509 *, X509_free)
DEFINE_CLEANUP(X509_EXTENSION *, X509_EXTENSION_free)

/* The last error on OpenSSL's queue. Fibers share that queue, so read it before yielding. */
const char *tls_reason(void);

#define fail_tls(err, what) fail((err), -EPROTO, "%s: %s", (what), tls_reason())

/* The first one in `pem`, or NULL. The caller frees it. */
X509 *tls_parse_certificate(Str pem);
EVP_PKEY *tls_parse_key(Str pem);
