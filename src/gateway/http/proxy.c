#include "gateway/http/proxy.h"

#include "gateway/http/authorize.h"
#include "gateway/http/forward.h"
#include "gateway/http/prepare_credentials.h"
#include "gateway/http/refusal.h"
#include "http/http2.h"

#define KEEP_ALIVE (3 * MINUTE) /* less than NATs remember an idle connection */

/* A denied client may be waiting for the server to speak first, so it is not kept long. */
#define DENIED_WAIT (10 * SEC)

static int recheck(void *exchange, Error *err) {
    TRY(exchange_recheck_policy(exchange, err));
    return exchange_recheck_credentials(exchange, err);
}

static int run(void *exchange, Error *err) {
    TRY(exchange_authorize(exchange, err));
    return exchange_forward(exchange, err);
}

static void refuse(Exchange *exchange, unsigned status, const Error *why) {
    json_t *fields = refusal_fields(why, buf_str(&exchange->missing_rule));
    if (!exchange->status)
        json_object_set_new(fields, "status", json_integer(status));
    AuditRecord record = exchange_begin_record(exchange, "request");
    audit_record_fields(&record, fields);
    exchange_record_decision(exchange, &record);
    flow_write_record(exchange->flow, &record, NULL);
    if (!exchange->status && rate_limit_wait(&exchange->flow->gateway->cheap_events) == 0)
        refusal_respond(exchange, status, why);
    else
        exchange->guest->type->abort(exchange->guest, false);
}

static void record_response(const Exchange *exchange, const char *failure) {
    AuditRecord record = exchange_begin_record(exchange, "response");
    audit_record_number(&record, "status", exchange->status ?: 502);
    audit_record_number(&record, "bytes_up", exchange->up);
    audit_record_number(&record, "bytes_down", exchange->down);
    if (failure)
        audit_record_text(&record, "error", str_from(failure));
    audit_writer_queue(&exchange->flow->gateway->audit, &record);
}

/* Logs the outcome, and tells the guest of a refusal or a failure. */
static void conclude(Exchange *exchange, int result, const Error *why) {
    bool has_failed = result < 0 && !exchange->is_complete;
    const char *failure = result == -ECANCELED ? "the client has gone" : why->message;
    if (result != -EACCES || exchange->status)
        record_response(exchange, has_failed ? failure : NULL);
    if (result == -EACCES)
        refuse(exchange, 403, why);
    else if (has_failed && !exchange->status && result != -ECANCELED && result != -EAGAIN &&
             result != -ENODATA)
        refusal_respond(exchange, 502, why);
    else if (has_failed) /* clients retry when a reused connection closes, but not after a 502 */
        exchange->guest->type->abort(exchange->guest, result == -EAGAIN);
}

/* Has the signature of Http2Service.serve. A negative `failure` means that the head could not be parsed. */
static void serve_request(void *flow, HttpStream *guest, HttpHead *request, int failure, const Error *why) {
    _cleanup_(exchange_free) Exchange exchange = {
        .flow = flow,
        .guest = guest,
        .request = request,
        .in_flight = {.run = run, .check = recheck, .subject = &exchange},
        .has_whole_body = request->framing != HTTP_CHUNKED && request->length == 0,
    };
    Error err = {};
    if (failure < 0)
        refuse(&exchange, failure == ERR_HEADERS_TOO_LARGE ? 431 : 400, why);
    else
        conclude(&exchange, in_flight_run(&exchange.flow->gateway->in_flight, &exchange.in_flight, &err),
                 &err);
}

static usec_t idle_timeout(const Flow *flow) {
    return flow->is_denied ? DENIED_WAIT : KEEP_ALIVE;
}

/* Serves one request, and returns whether the connection can carry another. */
static bool serve_http1(Flow *flow) {
    _head_ HttpHead request = {};
    _cleanup_(http1_free) Http1Stream guest = {};
    Error why;
    int r = http_read_request(&flow->guest, &request, after(idle_timeout(flow)), &why);
    bool is_malformed = r == -EBADMSG || r == ERR_HEADERS_TOO_LARGE;
    if (flow->is_denied && (is_malformed || r == -ETIMEDOUT)) {
        refusal_write_raw(&flow->guest, &flow->denial);
        return false;
    }
    if (r < 0 && !is_malformed)
        return false;
    http1_start(&guest, &flow->guest, &request);
    serve_request(flow, &guest.stream, &request, r, &why);
    return http1_is_reusable(&guest) && fiber_maybe_yield() == 0;
}

/* Returns 1 with the first plaintext in the guest's input, or 0 if the guest has closed or stays silent. */
static int terminate_tls(Flow *flow, Error *err) {
    Conn *guest = &flow->guest;
    char first;
    if (fd_wait(guest->fd, POLLIN, after(idle_timeout(flow))) < 0 ||
        recv(guest->fd, &first, 1, MSG_PEEK) <= 0)
        return 0;
    if (first == SSL3_RT_HANDSHAKE) {
        Error sni_mismatch = {};
        int r = tls_accept_guest(&flow->gateway->tls, &flow->gateway->vault, guest, &flow->host,
                                 &sni_mismatch, err);
        if (sni_mismatch.message[0] && !flow->is_denied) {
            flow->is_denied = flow->refuses_all = true;
            flow->denial = sni_mismatch;
            flow_record(flow, "connection", refusal_fields(&sni_mismatch, STR("")), NULL);
        }
        TRY(r);
    }
    conn_expect_traffic(guest);
    Str preface = STR(HTTP2_PREFACE);
    while (buf_len(&guest->in) < preface.len &&
           str_equal(buf_str(&guest->in), str_head(preface, buf_len(&guest->in))))
        if (conn_fill(guest, after(idle_timeout(flow))) <= 0)
            return 0;
    return 1;
}

static bool may_be_http(Str start) {
    return (is_alnum(start.ptr[0]) || start.ptr[0] == '\r') && !str_strip_prefix(&start, STR("SSH-"));
}

static void record_other_protocol(Flow *flow) {
    const Rule *condition =
        policy_judge_connection(&flow->gateway->policy, &flow->host, flow->port).condition;
    if (condition && (rule_needs_sign_in(condition) || condition->repositories.count))
        error_format(
            &flow->denial,
            "the rule %.250s cannot be enforced on %s:%u, as the gateway has no secret to sign in with "
            "there; give the sandbox one, or keep conditions off that port, and allow it with `inspect: "
            "false`",
            condition->text, flow->host.name, flow->port);
    else if (condition)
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

int proxy_serve(Flow *flow, Error *err) {
    bool has_spoken = TRY(terminate_tls(flow, err));
    Str start = buf_str(&flow->guest.in);
    if (!has_spoken || !may_be_http(start)) {
        if (has_spoken && !flow->is_denied)
            record_other_protocol(flow);
        if (flow->denial.message[0])
            refusal_write_raw(&flow->guest, &flow->denial);
        return 0;
    }

    if (str_strip_prefix(&start, STR(HTTP2_PREFACE))) {
        flow->upstreams.is_cleartext_http2 = !flow->guest.tls;
        http2_serve(&flow->guest,
                    &(Http2Service){serve_request, flow, &flow->gateway->free_streams, idle_timeout(flow)});
    } else {
        while (serve_http1(flow)) {
        }
    }
    upstream_pool_close(&flow->upstreams);
    conn_linger(&flow->guest);
    return 0;
}

void proxy_refuse(Flow *flow) {
    proxy_serve(flow, &(Error){});
}
