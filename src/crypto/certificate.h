/* Creates X.509 certificates that pass strict checks. Each comes with a new P-256 key, and is backdated for
 * clients whose clocks lag. The caller frees each KeyPair. Nothing yields. */
#pragma once

#include "base/buf.h"
#include "crypto/openssl.h"

typedef struct {
    EVP_PKEY *key;
    X509 *certificate;
} KeyPair;

void key_pair_free(KeyPair *pair);
#define _key_pair_ _cleanup_(key_pair_free)

/* False unless `pem` holds a private key, and its first certificate is that key's. */
bool key_pair_parse(Str pem, KeyPair *ret);

/* These append PEM. */
void key_pair_append(Buf *out, const KeyPair *pair);
void certificate_append(Buf *out, const X509 *certificate);
void public_key_append(Buf *out, const EVP_PKEY *key);

/* Each of these three returns NULL if it cannot. The caller frees the result. */
EVP_PKEY *key_generate(void);
EVP_PKEY *public_key_parse(Str pem);
X509 *certificate_parse_second(Str pem);

/* A CA that lasts 30 years. Its name is `prefix` and a random number. */
int certificate_create_ca(const char *prefix, bool may_delegate, KeyPair *ret, Error *err);

/* For a TLS server. `alt_names` is a list like "DNS:example.com,IP:192.0.2.1". */
int certificate_issue(const KeyPair *ca, const char *name, const char *alt_names, int days, KeyPair *ret,
                      Error *err);

/* These two certify a key whose private half stays with its owner, and append the certificate in PEM. The
 * first is for both ends of mutual TLS. The second makes a CA below `ca`, which must have been made to
 * delegate. */
int certificate_issue_to_machine(const KeyPair *ca, const char *dns_name, int days, Str public_key, Buf *out,
                                 Error *err);
int certificate_delegate(const KeyPair *ca, const char *name, int days, Str public_key, Buf *out, Error *err);
