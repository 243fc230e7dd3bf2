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

/* Both append PEM. */
void key_pair_append(Buf *out, const KeyPair *pair);
void certificate_append(Buf *out, const X509 *certificate);

/* A CA that lasts 30 years. Its name is `prefix` and a random number. */
int certificate_create_ca(const char *prefix, KeyPair *ret, Error *err);

/* For a TLS server. `alt_names` is a list like "DNS:example.com,IP:192.0.2.1". */
int certificate_issue(const KeyPair *ca, const char *name, const char *alt_names, int days, KeyPair *ret,
                      Error *err);
