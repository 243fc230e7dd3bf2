#include "gateway/upstream.h"

#include "base/alloc.h"
#include "gateway/flow.h"

#define DIAL_TIMEOUT (2 * MINUTE)

enum {
    MAX_UPSTREAMS = 2048, /* of the whole gateway, as each takes one of the host's ports */
    MAX_IDLE = 32,        /* of one flow */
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

static int check_address(const Flow *flow, const Upstream *upstream, Error *err) {
    return upstream->has_address ? policy_check_address(&flow->gateway->policy, &flow->host,
                                                        &upstream->address, flow->port, err)
                                 : 0;
}

int upstream_dial(Flow *flow, Upstream **ret, Error *err) {
    _message_ Message reply = {};
    if (n_upstreams >= MAX_UPSTREAMS)
        return fail(err, -EMFILE, "the sandbox has %d upstream connections open; close some", MAX_UPSTREAMS);
    Message request = {.body = json_pack("{so}", "to", json_sprintf("%s:%u", flow->host.name, flow->port))};
    TRY(rpc_call(flow->gateway->dialer, "dial", &request, &reply, DIAL_TIMEOUT, err));

    /* The policy may have changed since the dialer checked. */
    _free_ Upstream *upstream = NEW(Upstream);
    upstream->has_address =
        address_parse(str_from(json_text(reply.body, "address")), &upstream->address) == 0;
    TRY(check_address(flow, upstream, err));
    if ((upstream->conn.fd = message_take_fd(&reply, 0)) < 0)
        return fail(err, -EBADF, "the dialer sent no socket");
    n_upstreams++;
    upstream->users = 1;
    LIST_INSERT_HEAD(&flow->upstreams.list, upstream, link);
    *ret = TAKE(upstream);
    return 0;
}

static int connect_anew(Flow *flow, bool needs_http1, Upstream **ret, Error *err) {
    Upstream *upstream;
    TRY(upstream_dial(flow, &upstream, err));
    int r = flow->guest.tls
                ? tls_connect_upstream(&flow->gateway->tls, &upstream->conn, &flow->host, !needs_http1, err)
                : 0;
    if (r < 0) {
        upstream_close(upstream);
        return r;
    }
    conn_expect_traffic(&upstream->conn);
    if (upstream->conn.tls ? tls_speaks_http2(upstream->conn.tls)
                           : flow->upstreams.is_cleartext_http2 && !needs_http1)
        upstream->http2 = http2_connect(&upstream->conn);
    flow->upstreams.speaks_http1 = !upstream->http2;
    *ret = upstream;
    return 0;
}

/* Closing waits, so the search then begins again. */
static Upstream *find_usable(Upstreams *upstreams, bool needs_http1) {
    for (Upstream *upstream = LIST_FIRST(&upstreams->list); upstream;) {
        bool is_usable = upstream->http2 ? http2_takes_requests(upstream->http2)
                                         : upstream->users == 0 && conn_is_idle(&upstream->conn);
        if (is_usable && !(needs_http1 && upstream->http2))
            return upstream;
        if (is_usable || upstream->users > 0) {
            upstream = LIST_NEXT(upstream, link);
            continue;
        }
        upstream_close(upstream);
        upstream = LIST_FIRST(&upstreams->list); /* NOLINT(clang-analyzer-unix.Malloc): it is off the list */
    }
    return NULL;
}

int carrier_open(Flow *flow, bool needs_http1, Carrier *carrier, Error *err) {
    Upstreams *upstreams = &flow->upstreams;
    Upstream *upstream;
    needs_http1 |= upstreams->requires_http1;

    /* Until it is known that the server cannot multiplex, requests wait for one connection. */
    while (!(upstream = find_usable(upstreams, needs_http1)) && upstreams->is_dialling &&
           !upstreams->speaks_http1)
        TRY(cond_wait(&upstreams->dialled, NEVER));
    *carrier = (Carrier){.pool = upstreams, .is_reused = upstream != NULL};
    if (upstream) {
        upstream->users++;
    } else {
        upstreams->is_dialling = true;
        int r = connect_anew(flow, needs_http1, &upstream, err);
        upstreams->is_dialling = false;
        cond_broadcast(&upstreams->dialled);
        TRY(r);
    }

    carrier->upstream = upstream;
    if (!upstream->http2)
        http1_start(&carrier->http1, &upstream->conn, NULL);
    carrier->stream = upstream->http2 ? http2_stream_open(upstream->http2) : &carrier->http1.stream;
    return 0;
}

static size_t count_idle(const Upstreams *upstreams) {
    size_t count = 0;
    const Upstream *upstream;
    LIST_FOREACH(upstream, &upstreams->list, link)
        count += upstream->users == 0;
    return count;
}

bool carrier_requires_http1(const Carrier *carrier) {
    return carrier->upstream && carrier->upstream->http2 &&
           http2_server_requires_http1(carrier->upstream->http2);
}

void carrier_close(Carrier *carrier) {
    if (carrier_requires_http1(carrier))
        carrier->pool->requires_http1 = true;
    Upstream *upstream = TAKE(carrier->upstream);
    if (!upstream)
        return;
    upstream->users--;
    if (upstream->http2)
        http2_stream_close(carrier->stream);
    else if (!http1_is_reusable(&carrier->http1) || count_idle(carrier->pool) > MAX_IDLE)
        upstream_close(upstream);
    http1_free(&carrier->http1);
}

int upstreams_check(const Flow *flow, Error *err) {
    const Upstream *upstream;
    LIST_FOREACH(upstream, &flow->upstreams.list, link)
        TRY(check_address(flow, upstream, err));
    return 0;
}

void upstreams_close(Upstreams *upstreams) {
    for (Upstream *upstream = LIST_FIRST(&upstreams->list), *next; upstream; upstream = next) {
        next = LIST_NEXT(upstream, link);
        upstream_close(upstream);
    }
}
