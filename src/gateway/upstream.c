#include "gateway/upstream.h"

#include "base/alloc.h"

#define DIAL_TIMEOUT (2 * MINUTE)

enum {
    MAX_UPSTREAMS = 2048, /* in the whole gateway, as each takes one of the host's ports */
    MAX_IDLE = 32,        /* in one pool */
};

static size_t n_upstreams;

void upstream_close(Upstream *upstream) {
    n_upstreams--;
    LIST_REMOVE(upstream, link);
    if (upstream->http2)
        http2_free(upstream->http2);
    conn_close(&upstream->conn);
    free(upstream);
}

static int check_address(const UpstreamPool *pool, const Upstream *upstream, Error *err) {
    return upstream->has_address
               ? policy_check_address(&pool->gateway->policy, pool->host, &upstream->address, pool->port, err)
               : 0;
}

int upstream_dial(UpstreamPool *pool, Upstream **ret, Error *err) {
    _message_ Message reply = {};
    if (n_upstreams >= MAX_UPSTREAMS)
        return fail(err, -EMFILE, "the sandbox has %d upstream connections open; close some", MAX_UPSTREAMS);
    Message request = {.body = json_pack("{so}", "to", json_sprintf("%s:%u", pool->host->name, pool->port))};
    TRY(rpc_call(pool->gateway->dialer, "dial", &request, &reply, DIAL_TIMEOUT, err));

    /* The policy may have changed since the dialer checked. */
    _free_ Upstream *upstream = NEW(Upstream);
    upstream->has_address =
        address_parse(str_from(json_text(reply.body, "address")), &upstream->address) == 0;
    TRY(check_address(pool, upstream, err));
    if ((upstream->conn.fd = message_take_fd(&reply, 0)) < 0)
        return fail(err, -EBADF, "the dialer sent no socket");
    n_upstreams++;
    upstream->users = 1;
    LIST_INSERT_HEAD(&pool->list, upstream, link);
    *ret = TAKE(upstream);
    return 0;
}

static int open_connection(UpstreamPool *pool, bool needs_http1, Upstream **ret, Error *err) {
    Upstream *upstream;
    TRY(upstream_dial(pool, &upstream, err));
    int r = pool->guest->tls
                ? tls_connect_upstream(&pool->gateway->tls, &upstream->conn, pool->host, !needs_http1, err)
                : 0;
    if (r < 0) {
        upstream_close(upstream);
        return r;
    }
    conn_expect_traffic(&upstream->conn);
    if (upstream->conn.tls ? tls_speaks_http2(upstream->conn.tls) : pool->is_cleartext_http2 && !needs_http1)
        upstream->http2 = http2_connect(&upstream->conn);
    pool->speaks_http1 = !upstream->http2;
    *ret = upstream;
    return 0;
}

/* Closes dead connections on the way. Closing can yield, so the search then starts again. */
static Upstream *find_usable(UpstreamPool *pool, bool needs_http1) {
    for (Upstream *upstream = LIST_FIRST(&pool->list); upstream;) {
        bool is_usable = upstream->http2 ? http2_takes_requests(upstream->http2)
                                         : upstream->users == 0 && conn_is_idle(&upstream->conn);
        if (is_usable && !(needs_http1 && upstream->http2))
            return upstream;
        if (is_usable || upstream->users > 0) {
            upstream = LIST_NEXT(upstream, link);
            continue;
        }
        upstream_close(upstream);
        upstream = LIST_FIRST(&pool->list); /* NOLINT(clang-analyzer-unix.Malloc): it is off the list */
    }
    return NULL;
}

int upstream_lease_acquire(UpstreamPool *pool, bool needs_http1, UpstreamLease *lease, Error *err) {

    Upstream *upstream;
    needs_http1 |= pool->requires_http1;

    /* While the server may still turn out to speak HTTP/2, requests wait for one shared connection. */
    while (!(upstream = find_usable(pool, needs_http1)) && pool->is_dialling && !pool->speaks_http1)
        TRY(cond_wait(&pool->dialled, NEVER));
    *lease = (UpstreamLease){.pool = pool, .is_reused = upstream != NULL};
    if (upstream) {
        upstream->users++;
    } else {
        pool->is_dialling = true;
        int r = open_connection(pool, needs_http1, &upstream, err);
        pool->is_dialling = false;
        cond_broadcast(&pool->dialled);
        TRY(r);
    }

    lease->upstream = upstream;
    if (!upstream->http2)
        http1_start(&lease->http1, &upstream->conn, NULL);
    lease->stream = upstream->http2 ? http2_stream_open(upstream->http2) : &lease->http1.stream;
    return 0;
}

static size_t count_idle(const UpstreamPool *pool) {
    size_t count = 0;
    const Upstream *upstream;
    LIST_FOREACH(upstream, &pool->list, link)
        count += upstream->users == 0;
    return count;
}

bool upstream_lease_requires_http1(const UpstreamLease *lease) {
    return lease->upstream && lease->upstream->http2 && http2_server_requires_http1(lease->upstream->http2);
}

void upstream_lease_release(UpstreamLease *lease) {
    if (upstream_lease_requires_http1(lease))
        lease->pool->requires_http1 = true;
    Upstream *upstream = TAKE(lease->upstream);
    if (!upstream)
        return;
    upstream->users--;
    if (upstream->http2)
        http2_stream_close(lease->stream);
    else if (!http1_is_reusable(&lease->http1) || count_idle(lease->pool) > MAX_IDLE)
        upstream_close(upstream);
    http1_free(&lease->http1);
}

int upstream_pool_check(const UpstreamPool *pool, Error *err) {
    const Upstream *upstream;
    LIST_FOREACH(upstream, &pool->list, link)
        TRY(check_address(pool, upstream, err));
    return 0;
}

void upstream_pool_close(UpstreamPool *pool) {
    for (Upstream *upstream = LIST_FIRST(&pool->list), *next; upstream; upstream = next) {
        next = LIST_NEXT(upstream, link);
        upstream_close(upstream);
    }
}
