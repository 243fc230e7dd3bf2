/* An inspected connection, up to its requests: TLS is taken off, and the version of HTTP told. */
#include "gateway/http/exchange.h"
#include "gateway/http/refusal.h"
#include "http/http2.h"

#define KEEP_ALIVE (3 * MINUTE) /* less than NATs remember an idle connection */

/* A denied client may be waiting for the server to speak first, so it is not kept long. */
#define DENIED_WAIT (10 * SEC)

static usec_t patience(const Flow *flow) {
    return flow->is_denied ? DENIED_WAIT : KEEP_ALIVE;
}

/* Whether the connection can carry another request. */
static bool serve_http1(Flow *flow) {
    _head_ HttpHead request = {};
    _cleanup_(http1_free) Http1Stream guest = {};
    Error why;
    int r = http_read_request(&flow->guest, &request, after(patience(flow)), &why);
    bool is_malformed = r == -EBADMSG || r == ERR_HEADERS_TOO_LARGE;
    if (flow->is_denied && (is_malformed || r == -ETIMEDOUT)) {
        refusal_say(&flow->guest, &flow->denial);
        return false;
    }
    if (r < 0 && !is_malformed)
        return false;
    http1_start(&guest, &flow->guest, &request);
    exchange_serve(flow, &guest.stream, &request, r, &why);
    return http1_is_reusable(&guest) && fiber_maybe_yield() == 0;
}

/* Returns 1 with the first bytes of what follows in `in`, or 0 if the guest has left or is silent. */
static int take_tls_off(Flow *flow, Error *err) {
    Conn *guest = &flow->guest;
    char first;
    if (fd_wait(guest->fd, POLLIN, after(patience(flow))) < 0 || recv(guest->fd, &first, 1, MSG_PEEK) <= 0)
        return 0;
    if (first == SSL3_RT_HANDSHAKE) {
        Error misdirection = {};
        int r = tls_accept_guest(&flow->gateway->tls, &flow->gateway->vault, guest, &flow->host,
                                 &misdirection, err);
        if (misdirection.message[0] && !flow->is_denied) {
            flow->is_denied = flow->refuses_all = true;
            flow->denial = misdirection;
            flow_record(flow, "connection", refusal_fields(&misdirection, STR("")), NULL);
        }
        TRY(r);
    }
    conn_expect_traffic(guest);
    Str preface = STR(HTTP2_PREFACE);
    while (buf_len(&guest->in) < preface.len &&
           str_equal(buf_str(&guest->in), str_head(preface, buf_len(&guest->in))))
        if (conn_fill(guest, after(patience(flow))) <= 0)
            return 0;
    return 1;
}

static bool may_be_http(Str start) {
    return (is_alnum(start.ptr[0]) || start.ptr[0] == '\r') && !str_strip_prefix(&start, STR("SSH-"));
}

static void record_other_protocol(Flow *flow) {
    const Rule *condition =
        policy_judge_connection(&flow->gateway->policy, &flow->host, flow->port).condition;
    if (condition)
        error_format(&flow->denial,
                     "the rule %.250s cannot be enforced on %s:%u, as the client does not speak HTTP; keep "
                     "conditions off that port, and allow it with `inspect: false`",
                     condition->text, flow->host.name, flow->port);
    else
        error_format(&flow->denial,
                     "%s:%u is inspected, and the client does not speak HTTP; give its rule `inspect: false`",
                     flow->host.name, flow->port);
    flow_record(flow, "connection", refusal_fields(&flow->denial, STR("")), NULL);
}

int flow_inspect(Flow *flow, Error *err) {
    bool has_spoken = TRY(take_tls_off(flow, err));
    Str start = buf_str(&flow->guest.in);
    if (!has_spoken || !may_be_http(start)) {
        if (has_spoken && !flow->is_denied)
            record_other_protocol(flow);
        if (flow->denial.message[0])
            refusal_say(&flow->guest, &flow->denial);
        return 0;
    }

    if (str_strip_prefix(&start, STR(HTTP2_PREFACE))) {
        flow->upstreams.is_cleartext_http2 = !flow->guest.tls;
        http2_serve(&flow->guest,
                    &(Http2Service){exchange_serve, flow, &flow->gateway->stream_vacancies, patience(flow)});
    } else {
        while (serve_http1(flow)) {
        }
    }
    upstreams_close(&flow->upstreams);
    conn_linger(&flow->guest);
    return 0;
}
