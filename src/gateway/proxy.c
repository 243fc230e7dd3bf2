/* An inspected connection. Requests are taken one at a time; each is judged, recorded, given its
 * credentials and written out afresh. Its body goes up on a second fiber while the response comes down,
 * so that "100 Continue", early answers and streams in both directions all work in constant memory. */
#include "base/alloc.h"
#include "gateway/gateway.h"
#include "gateway/request.h"
#include "http/io.h"
#include "http/url.h"
#include "http/websocket.h"
#include "wire/audit.h"

#define KEEP_ALIVE (3 * MINUTE) /* less than NATs remember an idle connection */
#define DENIED_REQUEST_TIMEOUT (1 * MINUTE)
#define REFUSAL_TIMEOUT (10 * SEC)
#define STALL (24 * HOUR)

typedef struct {
    Flow *flow;
    Conn *upstream;
    HttpHead request, response;
    HttpBody upload, download;
    Buf authority;
    bool wants_websocket;
    bool reused;   /* the upstream connection has carried a request before */
    bool uploaded; /* all of the request has gone up */
    bool upload_over;
    Cond upload_ended;
    bool answered; /* the guest has had a final status */
} Exchange;

static void exchange_free(Exchange *exchange) {
    http_head_free(&exchange->request);
    http_head_free(&exchange->response);
    http_body_free(&exchange->upload);
    http_body_free(&exchange->download);
    buf_free(&exchange->authority);
}

/* The query stays out of the log. */
static int record(const Exchange *exchange, const char *kind, json_t *fields, Error *err) {
    const HttpHead *request = &exchange->request;
    json_t *all =
        !request->method.ptr
            ? json_object()
            : json_pack("{so, so}", "method", json_sanitized(str_head(request->method, AUDIT_MAX_TEXT)),
                        "path", json_sanitized(str_head(url_path(request->target), AUDIT_MAX_TEXT)));
    if (url_path(request->target).len > AUDIT_MAX_TEXT)
        json_object_set_new(all, "path_cut", json_true());
    json_object_update_new(all, fields);
    return flow_record(exchange->flow, kind, all, err);
}

static void answer_with(Exchange *exchange, unsigned status, const Error *why) {
    _head_ HttpHead head = {.status = status};
    _free_ char *body = xasprintf("airlock: %s\n", why->message);
    http_add_field(&head, STR("Content-Type"), STR("text/plain; charset=utf-8"));
    http_add_field(&head, STR("Connection"), STR("close"));
    bool bodiless = str_equal(exchange->request.method, STR("HEAD"));
    http_send(&exchange->flow->guest, &head, bodiless ? STR("") : str_from(body), after(REFUSAL_TIMEOUT));
}

static void refuse(Exchange *exchange, unsigned status, const Error *why) {
    record(exchange, "request",
           json_pack("{ss, ss, si}", "verdict", "deny", "reason", why->message, "status", status), NULL);
    answer_with(exchange, status, why);
}

static int connect_upstream(Exchange *exchange, Error *err) {
    Flow *flow = exchange->flow;
    exchange->reused = exchange->upstream->fd >= 0 && conn_is_quiet(exchange->upstream);
    if (exchange->reused)
        return 0;
    conn_close(exchange->upstream);
    exchange->upstream->fd = TRY(flow_dial(flow, err));
    return flow->guest.tls ? tls_connect_upstream(&flow->gateway->tls, exchange->upstream, &flow->host, err)
                           : 0;
}

static int send_head(Exchange *exchange, Error *err) {
    Flow *flow = exchange->flow;
    _buf_ Buf secrets = {};
    if (exchange->upstream->tls)
        TRY(credentials_apply(&flow->gateway->credentials, &flow->host, flow->port, &exchange->request,
                              &secrets, err));
    TRY(record(exchange, "request",
               json_pack("{ss, ss, ss*}", "verdict", "allow", "rule", flow->rule, "secret",
                         buf_len(&secrets) ? buf_cstr(&secrets) : NULL),
               err));
    int r = http_send_head(exchange->upstream, &exchange->request, after(STALL));
    return r < 0 ? fail(err, -EIO, "cannot send the request: %s", strerror(-r)) : 0;
}

/* If the upstream stops reading, having answered early, the rest is read and dropped: many clients look at
 * the answer only once they have sent it all. */
static int pass_body(Exchange *exchange) {
    Conn *guest = &exchange->flow->guest, *upstream = exchange->upstream;
    HttpFraming framing = exchange->request.framing;
    bool taken = true;
    for (Str piece; TRY(http_read_piece(guest, &exchange->upload, &piece, after(STALL), NULL));)
        taken = taken && http_send_piece(upstream, framing, piece, after(STALL)) == 0;

    /* Trailers are dropped: some servers merge them into headers that have been judged. */
    exchange->uploaded = taken && http_send_end(upstream, framing, STR(""), after(STALL)) == 0;
    return 0;
}

static void upload(void *argument) {
    Exchange *exchange = argument;
    int r = pass_body(exchange);
    exchange->upload_over = true;
    cond_broadcast(&exchange->upload_ended);
    if (r < 0)
        shutdown(exchange->upstream->fd, SHUT_RDWR); /* so that it never takes a part for the whole */
    else if (conn_wait_hangup(&exchange->flow->guest) == 0)
        conn_finish(exchange->upstream);
}

/* Passes interim responses on, and leaves the final one in the exchange. */
static int await_response(Exchange *exchange, Error *err) {
    HttpHead *response = &exchange->response;
    for (;; http_head_free(response)) {
        int r = http_read_response(exchange->upstream, exchange->request.method, response, after(STALL), err);
        if (r < 0)
            return fail_context(err, r == -ENODATA ? r : -EIO, "no valid response from %s",
                                exchange->flow->host.name);
        if (response->status == 101 && !(exchange->wants_websocket && websocket_is_marked(response)))
            return fail(err, -EIO, "%s switched to a protocol that was not asked for",
                        exchange->flow->host.name);

        http_remove_hop_by_hop(response);
        if (response->status >= 200 || response->status == 101)
            return 0;
        if (!exchange->request.is_http10 &&
            http_send_head(&exchange->flow->guest, response, after(STALL)) < 0)
            return fail(err, -EPIPE, "the client has gone");
    }
}

static int download(Exchange *exchange, Error *err) {
    Conn *guest = &exchange->flow->guest;
    HttpHead *response = &exchange->response;
    exchange->download = http_body_start(response);
    if (response->framing == HTTP_CHUNKED || response->framing == HTTP_UNTIL_CLOSE)
        response->framing = exchange->request.is_http10 ? HTTP_UNTIL_CLOSE : HTTP_CHUNKED;
    if (response->status == 101)
        websocket_mark(response);
    else if (!exchange->request.keep_alive)
        http_add_field(response, STR("Connection"), STR("close"));

    exchange->answered = true;
    int r = http_send_head(guest, response, after(STALL));
    for (Str piece;
         r == 0 && TRY(http_read_piece(exchange->upstream, &exchange->download, &piece, after(STALL), err));)
        r = http_send_piece(guest, response->framing, piece, after(STALL));
    if (r == 0)
        r = http_send_end(guest, response->framing, buf_str(&exchange->download.trailers), after(STALL));
    return r < 0 ? fail(err, r, "the client has gone") : 0;
}

static int forward(Exchange *exchange, Error *err) {
    TRY(connect_upstream(exchange, err));
    TRY(send_head(exchange, err));

    _group_ FiberGroup uploader = {};
    exchange->upload = http_body_start(&exchange->request);
    fiber_spawn(&uploader, upload, exchange);
    TRY(await_response(exchange, err));
    TRY(download(exchange, err));
    while (!exchange->upload_over && !exchange->request.is_http10)
        TRY(cond_wait(&exchange->upload_ended, NEVER));
    return 0;
}

static void record_outcome(const Exchange *exchange, const Error *trouble) {
    record(exchange, "response",
           json_pack("{si, sI, sI, ss*}", "status", exchange->answered ? exchange->response.status : 502,
                     "bytes_up", (json_int_t)exchange->upload.total, "bytes_down",
                     (json_int_t)exchange->download.total, "error", trouble ? trouble->message : NULL),
           NULL);
}

static int admit(Exchange *exchange, Error *err) {
    Flow *flow = exchange->flow;
    int r = http_read_request(&flow->guest, &exchange->request,
                              after(flow->rule ? KEEP_ALIVE : DENIED_REQUEST_TIMEOUT), err);
    if (flow->rule && (r == -EBADMSG || r == -EMSGSIZE))
        refuse(exchange, r == -EBADMSG ? 400 : 431, err);
    TRY(r);

    if (flow->rule)
        r = request_prepare(&exchange->request, (Dialled){&flow->host, flow->port, flow->guest.tls != NULL},
                            &exchange->authority, err);
    else
        r = fail(err, -EACCES, "%s", flow->denial.message);
    if (r < 0)
        refuse(exchange, 403, err);
    exchange->wants_websocket = r > 0;
    return r;
}

/* Whether the guest's connection can carry another request. */
static bool serve_request(Flow *flow, Conn *upstream) {
    _cleanup_(exchange_free) Exchange exchange = {.flow = flow, .upstream = upstream};
    Error err;
    if (admit(&exchange, &err) < 0)
        return false;

    int r = forward(&exchange, &err);
    if (r == -EACCES) {
        refuse(&exchange, 403, &err);
        return false;
    }
    record_outcome(&exchange, r < 0 ? &err : NULL);
    /* Clients try again when a kept connection closes on them, and not when they get a 502. */
    if (r < 0 && !exchange.answered && !(r == -ENODATA && exchange.reused))
        answer_with(&exchange, 502, &err);
    if (r < 0)
        return false;

    if (exchange.response.status == 101) {
        flow_relay(flow, upstream);
        return false;
    }
    if (!exchange.response.keep_alive || !exchange.uploaded)
        conn_close(upstream);
    return exchange.request.keep_alive && exchange.upload.state == BODY_DONE;
}

void flow_proxy(Flow *flow) {
    Conn upstream = CONN_CLOSED;
    while (serve_request(flow, &upstream) && fiber_share() == 0) {
    }
    conn_close(&upstream);
    conn_linger(&flow->guest);
}
