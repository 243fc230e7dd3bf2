/* Connections to the servers outside. Each connection from the guest has a pool of them, which its
 * requests reuse. The pool owns its connections, and none is shared with another pool. */
#pragma once

#include "async/fiber.h"
#include "gateway/gateway.h"
#include "http/http1.h"
#include "http/http2.h"
#include "policy/address.h"

typedef struct Upstream {
    Conn conn;
    Address address;
    bool has_address; /* false behind a company proxy, which resolves the name itself */
    Http2 *http2;
    size_t users;
    LIST_ENTRY(Upstream) link;
} Upstream;

/* The owner sets the first four fields, and what they point to must outlive the pool. */
typedef struct {
    Gateway *gateway;
    const Host *host;
    uint16_t port;
    const Conn *guest; /* if it uses TLS, so do the upstreams */

    LIST_HEAD(, Upstream) list;
    bool is_dialling, speaks_http1;
    bool requires_http1;     /* the server said so, with HTTP_1_1_REQUIRED */
    bool is_cleartext_http2; /* copied from the guest, as cleartext has no ALPN */
    Cond dialled;
} UpstreamPool;

/* Gets a socket from the dialer, and adds it to the pool. -EACCES is a refusal, and any other error a
 * failure. Yields. */
int upstream_dial(UpstreamPool *pool, Upstream **ret, Error *err);

/* Removes it from its pool, and frees it. Yields if it speaks HTTP/2. */
void upstream_close(Upstream *upstream);

/* One request's use of a connection: all of an HTTP/1.1 one, or one HTTP/2 stream. It must not move. */
typedef struct {
    UpstreamPool *pool;
    Upstream *upstream;
    HttpStream *stream;
    Http1Stream http1;
    bool is_reused;
} UpstreamLease;

/* Reuses a connection, or dials one and verifies its certificate. Yields. */
int upstream_lease_acquire(UpstreamPool *pool, bool needs_http1, UpstreamLease *lease, Error *err);

/* Gives the connection back to the pool, or closes it if it cannot be reused. Accepts a zeroed lease. */
void upstream_lease_release(UpstreamLease *lease);

/* Whether the server has asked for HTTP/1.1 instead. If so, the pool uses that once the lease is released. */
bool upstream_lease_requires_http1(const UpstreamLease *lease);

/* Fails with -EACCES if the policy now denies the address of any connection. */
int upstream_pool_check(const UpstreamPool *pool, Error *err);

/* Closes every connection. The pool can still be used. Yields. */
void upstream_pool_close(UpstreamPool *pool);
