#include "gateway/tunnel.h"

#include "async/relay.h"
#include "gateway/budget.h"
#include "gateway/tls/client_hello.h"

int tunnel_check_name(Tunnel *tunnel, Error *err) {
    Flow *flow = tunnel->flow;
    _buf_ Buf name = {};
    int r = hello_read_name(buf_str(&flow->guest.in), tunnel->expects_tls, &name);
    if (r < 0)
        return fail(err, -EACCES,
                    "the TLS handshake with %s is malformed, so the name in it cannot be checked",
                    flow->host.name);
    if (r > 0 && buf_len(&name) == 0 && flow->needs_name)
        return fail(err, -EACCES,
                    "without a name in SNI, TLS with %s may reach another server; send that name",
                    flow->host.name);
    tunnel->checks_name = r == 0;
    return r > 0 && buf_len(&name) > 0 ? tls_check_name(&flow->host, buf_str(&name), err) ?: 1 : r;
}

static int scan(Tunnel *tunnel, bool is_up, const Buf *in, Error *err) {
    return tunnel->scan ? tunnel->scan(tunnel->context, is_up, buf_str(in), err) : (int)buf_len(in);
}

static void move_some(Buf *out, Buf *in, size_t count) {
    if (count == buf_len(in)) {
        buf_move(out, in);
        return;
    }
    buf_append(out, str_head(buf_str(in), count));
    buf_consume(in, count);
}

static int pass_up(Tunnel *tunnel, Buf *in, Buf *out, Error *err) {
    if (tunnel->checks_name && TRY(tunnel_check_name(tunnel, err)) == 0)
        return 0;
    if (tunnel->first_line && sniff_request(tunnel->first_line, buf_str(in)))
        return fail(
            err, -EACCES,
            "%s:%u did not answer as a web server, but the client speaks HTTP; give its rule `inspect: "
            "true`",
            tunnel->flow->host.name, tunnel->flow->port);
    size_t count = (size_t)TRY(scan(tunnel, true, in, err));
    TRY(budget_spend(tunnel->flow->gateway, BUDGET_UPLOAD, count, err));
    tunnel->up += count;
    move_some(out, in, count);
    return 0;
}

static int pass_down(Tunnel *tunnel, Buf *in, Buf *out, Error *err) {
    if (tunnel->before_down)
        TRY(tunnel->before_down(tunnel->context, err));
    size_t count = (size_t)TRY(scan(tunnel, false, in, err));
    TRY(budget_spend(tunnel->flow->gateway, BUDGET_DOWNLOAD, count, err));
    tunnel->down += count;
    if (tunnel->frames)
        return websocket_filter_pass(tunnel->frames, in, out, err);
    move_some(out, in, count);
    return 0;
}

static int pass(void *context, bool forth, Buf *in, Buf *out) {
    Tunnel *tunnel = context;
    if (tunnel->result == 0)
        tunnel->result = (forth ? pass_up : pass_down)(tunnel, in, out, tunnel->err);
    return tunnel->result;
}

int tunnel_run(Tunnel *tunnel, Conn *upstream, Error *err) {
    tunnel->err = err;
    relay_both_ways(&tunnel->flow->guest, upstream, &(RelayFilter){pass, tunnel});
    flow_record(
        tunnel->flow, "close",
        json_pack("{sI, sI}", "bytes_up", (json_int_t)tunnel->up, "bytes_down", (json_int_t)tunnel->down),
        NULL);
    return tunnel->result;
}
