/* Making X.509 certificates that pass strict checks. Each comes with a new P-256 key, and is backdated for
 * clocks that lag. */
#pragma once

#include "async/tls.h"

typedef struct {
    EVP_PKEY *key;
    X509 *certificate;
} KeyPair;

void key_pair_free(KeyPair *pair);
#define _key_pair_ _cleanup_(key_pair_free)

/* False unless `pem` holds a key, and first among its certificates the one for that key. */
bool key_pair_parse(Str pem, KeyPair *ret);

/* Both append PEM. */
void key_pair_append(Buf *out, const KeyPair *pair);
void certificate_append(Buf *out, const X509 *certificate);

/* A CA that lasts 30 years. Its name is `prefix` and a random number. */
int certificate_create_ca(const char *prefix, KeyPair *ret, Error *err);

/* For a TLS server. `alternatives` is a list like "DNS:example.com,IP:192.0.2.1". */
int certificate_issue(const KeyPair *authority, const char *name, const char *alternatives, int days,
                      KeyPair *ret, Error *err);
