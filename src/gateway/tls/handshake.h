/* Both TLS sessions of an inspected connection. Everything is set up on first use, so that a sandbox
 * that never speaks TLS pays nothing for it. */
#pragma once

#include "async/conn.h"
#include "async/tls.h"
#include "policy/host.h"
#include "protocol/rpc.h"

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

/* Fails with -EACCES unless `asked`, from SNI, is the host that was dialled. */
int tls_check_name(const Host *dialled, Str asked, Error *err);

/* Poses as `host`, with a certificate from the vault. If the guest asks for another name, says so in
 * `misdirection` and poses as that one, so that the refusal can be read. */
int tls_accept_guest(GatewayTls *tls, Rpc *const *vault, Conn *guest, const Host *host, Error *misdirection,
                     Error *err);

/* Succeeds only if the upstream's certificate verifies for `host`. */
int tls_connect_upstream(GatewayTls *tls, Conn *upstream, const Host *host, bool offer_http2, Error *err);

typedef struct {
    bool http2; /* in ALPN, beside HTTP/1.1 */
    bool name;  /* in SNI */
} TlsOffer;

/* What an upstream's handshake shows. */
typedef struct {
    bool is_trusted; /* its certificate is from a trusted CA, though it may be out of date or misnamed */
    bool names_host;
    bool wants_certificate;
    bool offers_http, refuses_http; /* in ALPN */
} TlsTrial;

/* Shakes hands with any server, so no request of the guest's may follow. -EPROTO if the server breaks off.
 * `*ret` is filled in either case. */
int tls_try_upstream(GatewayTls *tls, Conn *upstream, const Host *host, TlsOffer offer, TlsTrial *ret,
                     Error *err);
