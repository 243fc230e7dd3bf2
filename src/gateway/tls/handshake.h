/* The gateway's TLS handshakes: as a server to the guest, and as a client to an upstream. Contexts are set
 * up on first use, so a sandbox that never uses TLS pays nothing for them. After a handshake the Conn owns
 * the session. */
#pragma once

#include "async/conn.h"
#include "async/tls.h"
#include "policy/host.h"
#include "protocol/rpc.h"

enum {
    CACHED_LEAVES = 256
};

/* A certificate that the vault has issued for one host. */
typedef struct {
    char *name;
    EVP_PKEY *key;
    X509 *certificate;
    X509 *issuer; /* a node's own CA, or NULL */
    usec_t expires;
} Leaf;

/* Zero is a valid initial state. */
typedef struct {
    SSL_CTX *guest_context, *upstream_context;
    SSL_CTX *database_guest_context, *database_context; /* with no HTTP in ALPN */
    Leaf *leaves;
    size_t next_leaf;
} GatewayTls;

/* Fails with -EACCES unless `asked`, from SNI, is the host that was dialled. */
int tls_check_name(const Host *dialled, Str asked, Error *err);

/* Accepts the guest's handshake, with a certificate for `host` from the vault. If the guest asks for
 * another name, it sets `sni_mismatch` and presents that name instead, so that the client can read the
 * refusal. `vault` is a pointer because the connection may be replaced meanwhile. Yields. */
int tls_accept_guest(GatewayTls *tls, Rpc *const *vault, Conn *guest, const Host *host, Error *sni_mismatch,
                     Error *err);

/* Succeeds only if the upstream's certificate verifies for `host`. Yields. */
int tls_connect_upstream(GatewayTls *tls, Conn *upstream, const Host *host, bool offer_http2, Error *err);

/* Like tls_accept_guest(), for a database's client. A wrong name in SNI is a refusal. Yields. */
int tls_accept_database_guest(GatewayTls *tls, Rpc *const *vault, Conn *guest, const Host *host, Error *err);

/* Returns 1 if the certificate verifies for `host`. If it does not, fails unless `may_be_unverified`. Yields.
 */
int tls_connect_database(GatewayTls *tls, Conn *upstream, const Host *host, bool may_be_unverified,
                         Error *err);

typedef struct {
    bool http2; /* in ALPN, beside HTTP/1.1 */
    bool name;  /* in SNI */
} TlsOffer;

/* What an upstream's handshake shows. */
typedef struct {
    bool is_trusted; /* the CA is trusted, though the certificate may be expired or for another name */
    bool names_host;
    bool wants_certificate;
    bool offers_http, refuses_http; /* in ALPN */
} TlsProbe;

/* Completes a handshake without verifying the server, so none of the guest's data may be sent on this
 * connection. Fails with -EPROTO if the server aborts, and still fills in `*ret`. Yields. */
int tls_probe_upstream(GatewayTls *tls, Conn *upstream, const Host *host, TlsOffer offer, TlsProbe *ret,
                       Error *err);
