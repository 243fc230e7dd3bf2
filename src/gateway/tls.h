/* Both TLS sessions of an inspected connection. Everything is set up on first use, so that a sandbox
 * that never speaks TLS pays nothing for it. */
#pragma once

#include "base/conn.h"
#include "base/tls.h"
#include "policy/host.h"
#include "wire/rpc.h"

enum {
    CACHED_LEAVES = 256
};

typedef struct {
    char *name;
    EVP_PKEY *key;
    X509 *certificate;
    usec_t expires;
} Leaf;

typedef struct {
    SSL_CTX *toward_guest, *toward_upstream;
    Leaf *leaves;
    size_t next_leaf;
} GatewayTls;

/* Poses as `host`, with a certificate from the vault. -EACCES if the guest asks for another name. */
int tls_accept_guest(GatewayTls *tls, Rpc *vault, Conn *guest, const Host *host, Error *err);

/* Succeeds only if the upstream's certificate verifies for `host`. */
int tls_connect_upstream(GatewayTls *tls, Conn *upstream, const Host *host, Error *err);
