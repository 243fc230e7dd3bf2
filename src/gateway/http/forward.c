/* The request's body goes up on a second fiber while the response comes down. So "100 Continue", early
 * responses and bidirectional streams all work, in constant memory.
 *
 * The response's content is pulled through a chain of HttpSources:
 *   upstream -> unredacted -> ResponseFilter (if the host is sent secrets) -> metered -> guest
 *
 * Each try at sending the request is an Attempt. Another is made if an HTTP/2 server says that it did not
 * process the request, or if a reused connection closes before it answers a GET or a HEAD. */
#include "gateway/http/forward.h"

#include "gateway/budget.h"
#include "gateway/http/prepare_credentials.h"
#include "gateway/redact/response.h"
#include "gateway/tunnel.h"
#include "http/websocket.h"

/* How long to wait for a response after the client has shut down its side. It may still be reading. */
#define HALF_CLOSED_WAIT (1 * MINUTE)

/* How long to wait for all of a short body, so that its length after redaction can be sent. */
#define GATHER_WAIT (250 * MSEC)

enum {
    MAX_ATTEMPTS = 3,
    MAX_GATHERED = 1 * MIB,
    MAX_REPLAY = 512 * KIB, /* more than is sent before a server can reject the head */
    MAX_TOTAL_REPLAY = 32 * MIB,
};

/* A copy of the body sent so far to an HTTP/2 server, in case the request has to be sent again. */
typedef struct {
    Buf body;
    bool is_dropped;
} Replay;

static size_t total_replay;

static void replay_drop(Replay *replay) {
    total_replay -= buf_len(&replay->body);
    buf_free(&replay->body);
    replay->is_dropped = true;
}

typedef struct {
    HttpSource metered;    /* must be first; what the guest gets, counted against the budget */
    HttpSource unredacted; /* the upstream's content */
    Exchange *exchange;
    Replay *replay;
    UpstreamLease lease;
    HttpHead sent, response;
    Buf filled; /* the body, if a login has changed it */

    bool redacts;         /* a secret goes to this host, or its cookies are kept */
    bool has_credentials; /* the request carries a secret, or a cookie from the jar */

    ResponseFilter filter;

    FiberGroup uploader;
    bool upload_is_over;
    Cond upload_ended;
    int upload_result;
    Error upload_error;
} Attempt;

static void attempt_free(Attempt *attempt) {
    fiber_group_stop(&attempt->uploader);
    response_filter_free(&attempt->filter);
    buf_free(&attempt->filled);
    attempt->exchange->flow->matcher_users--;
    upstream_lease_release(&attempt->lease);
    http_head_free(&attempt->sent);
    http_head_free(&attempt->response);
}

/* A removed secret stays in the matcher while any response that might contain it is in progress. */
static void update_matcher(Flow *flow) {
    const Gateway *gateway = flow->gateway;
    uint64_t changes = gateway->credentials.changes;
    if (flow->matcher_as_of == changes)
        return;
    if (flow->matcher_users == 0)
        matcher_free(&flow->matcher);
    credentials_add_to_matcher(&gateway->credentials, &flow->host, &flow->matcher);
    flow->matcher_as_of = changes;
}

/* Returns whether there is anything to redact. */
static bool update_redactor(Attempt *attempt) {
    Flow *flow = attempt->exchange->flow;
    Redactor *redactor = &attempt->filter.redactor;
    update_matcher(flow);
    redactor->untrusted = redactor->untrusted ?: cookies_matcher(&flow->gateway->cookies, &flow->host);
    return flow->matcher.count > 0 || redactor->untrusted;
}

/* Called for the request and again for the response, since a secret may have been added in between. */
static bool decide_on_redaction(Attempt *attempt) {
    return attempt->redacts = update_redactor(attempt) || attempt->exchange->jar_request.owner[0];
}

/* Called for each piece of the response, since any piece may contain a value that another request has only
 * just sent. */
static int check_for_new_secrets(void *context, Error *err) {
    Attempt *attempt = context;
    if (update_redactor(attempt) && !attempt->redacts)
        return fail(
            err, -EACCES,
            "a secret now goes to %s, and this response began too early to be checked for it; send the "
            "request again",
            attempt->exchange->flow->host.name);
    return 0;
}

static int read_unredacted(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    Attempt *attempt = (Attempt *)((char *)source - offsetof(Attempt, unredacted));
    HttpSource *content = &attempt->lease.stream->content;
    int has_more = TRY(content->read(content, ret, deadline, err));
    return check_for_new_secrets(attempt, err) ?: has_more;
}

/* Bytes are counted after redaction. Otherwise the budget and the log would reveal how well a secret had
 * compressed along with the guest's own text. */
static int read_metered(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    Attempt *attempt = (Attempt *)source;
    HttpSource *content = attempt->redacts ? &attempt->filter.content : &attempt->unredacted;
    if (TRY(content->read(content, ret, deadline, err)) == 0)
        return 0;
    TRY(budget_spend(attempt->exchange->flow->gateway, BUDGET_DOWNLOAD, ret->len, err));
    attempt->exchange->down += ret->len;
    return 1;
}

static int record_request(Exchange *exchange, const Injection *injection, size_t cookies, const Strv *dropped,
                          Error *err) {
    _buf_ Buf names = {};
    strv_free(&exchange->secrets);
    for (size_t i = 0; i < injection->count && !injection->is_withheld; i++) {
        STRV_ADD(&exchange->secrets, injection->items[i].credential->name);
        buf_append(&names, i ? STR(",") : STR(""));
        buf_append(&names, str_from(injection->items[i].credential->name));
    }
    AuditRecord record = exchange_begin_record(exchange, "request");
    audit_record_text(&record, "verdict", STR("allow"));
    exchange_record_decision(exchange, &record);
    if (buf_len(&names))
        audit_record_text(&record, "secret", buf_str(&names));
    if (cookies > 0)
        audit_record_number(&record, "cookies", cookies);

    buf_clear(&names);
    for (size_t i = 0; i < dropped->count; i++)
        buf_printf(&names, "%s%s", i ? "," : "", dropped->items[i]);
    if (buf_len(&names))
        audit_record_text(&record, "dropped", buf_str(&names));
    return flow_write_record(exchange->flow, &record, err);
}

/* Returns how many cookies it has added from the jar. */
static size_t set_cookies(Attempt *attempt, const Injection *injection, Strv *dropped) {
    Exchange *exchange = attempt->exchange;
    exchange->jar_request.sends_only_kept = injection->drops_cookies;
    if (exchange->jar_request.owner[0] && !request_is_trace(exchange->request, &exchange->overrides))
        return jar_fill_request(&exchange->flow->gateway->cookies.jar, &exchange->jar_request,
                                &attempt->sent);
    if (injection->drops_cookies && http_field(&attempt->sent, STR("Cookie")).ptr) {
        http_remove_field(&attempt->sent, STR("Cookie"));
        STRV_ADD(dropped, "Cookie");
    }
    return 0;
}

/* The credentials are prepared twice: before dialling, so that a request that lacks them never reaches the
 * upstream, and after, because dialling yields. */
static int send_head(Attempt *attempt, Error *err) {
    Exchange *exchange = attempt->exchange;
    Gateway *gateway = exchange->flow->gateway;
    Injection injection;
    TRY(exchange_prepare_credentials(exchange, &injection, err));
    TRY(upstream_lease_acquire(&exchange->flow->upstreams, exchange->wants_websocket, &attempt->lease, err));
    TRY(budget_spend(gateway, BUDGET_UPLOAD, http_head_size(exchange->request), err));
    TRY(exchange_prepare_credentials(exchange, &injection, err));

    attempt->sent = http_head_borrow(exchange->request);
    if (decide_on_redaction(attempt))
        response_filter_prepare_request(&attempt->filter, &attempt->sent);
    _strv_ Strv dropped = {};
    injection_drop_guest_credentials(&injection, &attempt->sent, &dropped);
    size_t cookies = set_cookies(attempt, &injection, &dropped);
    TRY(injection_apply(&injection, &attempt->sent, buf_str(&exchange->body), &attempt->filled, err));
    TRY(record_request(exchange, &injection, cookies, &dropped, err));
    attempt->has_credentials = exchange->secrets.count > 0 || cookies > 0;
    int r = attempt->lease.stream->type->send_head(attempt->lease.stream, &attempt->sent);
    return r < 0 ? fail(err, r == -ECANCELED ? r : -ENODATA, "cannot send the request: %s", error_text(r))
                 : 0;
}

static void keep_for_replay(Attempt *attempt, Str piece) {
    Replay *replay = attempt->replay;
    if (replay->is_dropped || !attempt->lease.upstream->http2 || attempt->exchange->status ||
        buf_len(&replay->body) + piece.len > MAX_REPLAY || total_replay + piece.len > MAX_TOTAL_REPLAY) {
        replay_drop(replay);
        return;
    }
    buf_append(&replay->body, piece);
    total_replay += piece.len;
}

/* If the upstream has answered early and stopped reading, the rest of the body is read and discarded,
 * because many clients read the response only after they have sent everything. If the upstream did not
 * process the request, the rest is left for the next attempt. */
static int pass_piece(Attempt *attempt, Str piece, bool *is_accepted, Error *err) {
    Exchange *exchange = attempt->exchange;
    HttpStream *upstream = attempt->lease.stream;
    if (!*is_accepted || piece.len == 0)
        return 0;
    TRY(budget_spend(exchange->flow->gateway, BUDGET_UPLOAD, piece.len, err));
    exchange->up += piece.len;
    /* The guest's own body is what is counted, or the log would reveal the password's length. */
    *is_accepted = upstream->type->send_piece(upstream, buf_len(&attempt->filled) ? buf_str(&attempt->filled)
                                                                                  : piece) == 0;
    return attempt->lease.upstream->http2 && http2_stream_is_unprocessed(upstream) ? -EAGAIN : 0;
}

static int pass_body(Attempt *attempt, Error *err) {
    HttpStream *upstream = attempt->lease.stream;
    HttpSource *content = &attempt->exchange->guest->content;
    bool is_accepted = true;
    TRY(pass_piece(attempt, buf_str(&attempt->exchange->body), &is_accepted, err));
    TRY(pass_piece(attempt, buf_str(&attempt->replay->body), &is_accepted, err));
    for (Str piece; TRY(content->read(content, &piece, after(HTTP_STALL), err));) {
        keep_for_replay(attempt, piece);
        TRY(pass_piece(attempt, piece, &is_accepted, err));
    }

    /* Trailers are dropped, because some servers merge them into headers that were already checked. */
    if (is_accepted)
        upstream->type->send_end(upstream, STR(""));
    return 0;
}

static void upload(void *argument) {
    Attempt *attempt = argument;
    Exchange *exchange = attempt->exchange;
    HttpStream *guest = exchange->guest, *upstream = attempt->lease.stream;
    int r = attempt->upload_result = pass_body(attempt, &attempt->upload_error);
    attempt->upload_is_over = true;
    cond_broadcast(&attempt->upload_ended);
    if (r < 0) {
        upstream->type->abort(upstream, false);
        return;
    }
    if (exchange->wants_websocket)
        return;

    r = guest->type->wait_hangup(guest);
    if (r == 0) {
        upstream->type->finish(upstream);
        r = fiber_sleep(HALF_CLOSED_WAIT) ?: exchange->status ? 0 : -ECONNRESET;
    }
    if (r == -ECONNRESET)
        fiber_group_cancel(&exchange->in_flight.fiber);
}

static int client_gone(int result, Error *err) {
    return result < 0 ? fail(err, -ECANCELED, "the client has gone") : 0;
}

/* RFC 9110 §9.3.8. The request may have asked for TRACE in a `_method` field that was not read. */
static bool is_trace_response(const HttpHead *response) {
    Str type, parameters;
    str_cut(http_field(response, STR("Content-Type")), ';', &type, &parameters);
    return str_equal_nocase(str_trim(type), STR("message/http"));
}

/* Passes interim responses to the guest, and leaves the final one in `attempt->response`. */
static int await_response(Attempt *attempt, Error *err) {
    Exchange *exchange = attempt->exchange;
    HttpStream *upstream = attempt->lease.stream;
    HttpHead *response = &attempt->response;
    for (;; http_head_free(response)) {
        int r = upstream->type->read_response(upstream, response, err);
        if (r < 0)
            return fail_context(err, r == -ENODATA || r == -EAGAIN || r == -ECANCELED ? r : -EIO,
                                "no valid response from %s", exchange->flow->host.name);
        if (response->status == 101 && !(exchange->wants_websocket && websocket_has_upgrade_fields(response)))
            return fail(err, -EIO, "%s switched to a protocol that was not asked for",
                        exchange->flow->host.name);

        if (attempt->has_credentials && is_trace_response(response))
            return fail(err, -EIO, "%s answered as if to TRACE, which may show secrets; send no `_method`",
                        exchange->flow->host.name);

        TRY(budget_spend(exchange->flow->gateway, BUDGET_DOWNLOAD, http_head_size(response), err));
        http_remove_hop_by_hop(response);
        exchange->jar_request.now = clock_wall();
        if (exchange->jar_request.owner[0])
            TRY(cookies_capture(&exchange->flow->gateway->cookies, &exchange->jar_request, response, err));
        if (decide_on_redaction(attempt))
            response_filter_head(&attempt->filter, response);
        if (response->status >= 200 || response->status == 101)
            return 0;
        TRY(client_gone(exchange->guest->type->send_head(exchange->guest, response), err));
    }
}

/* Redaction can change the length. If all of the body arrives quickly, send the new Content-Length. */
static int restore_length(Attempt *attempt, Buf *start, Error *err) {
    HttpHead *response = &attempt->response;
    if (!TRY(http_source_read_all(&attempt->metered, start, MAX_GATHERED, after(GATHER_WAIT), err)) ||
        buf_len(&attempt->lease.stream->trailers) > 0)
        return 0;
    response->framing = HTTP_SIZED;
    response->has_length = true;
    response->length = buf_len(start);
    return 0;
}

static int download(Attempt *attempt, Error *err) {
    Exchange *exchange = attempt->exchange;
    HttpStream *guest = exchange->guest;
    HttpHead *response = &attempt->response;
    bool was_sized = response->framing == HTTP_SIZED;
    _buf_ Buf start = {};
    if (attempt->redacts)
        TRY(response_filter_start(&attempt->filter, response, &attempt->unredacted, err));
    if (was_sized && !attempt->filter.is_coded)
        TRY(budget_check(exchange->flow->gateway, BUDGET_DOWNLOAD, response->length, err));
    if (was_sized && response->framing != HTTP_SIZED)
        TRY(restore_length(attempt, &start, err));
    else if (was_sized && !attempt->redacts) /* send what has already arrived together with the head */
        TRY(http_source_read_all(&attempt->metered, &start, 0, clock_now(), err));

    exchange->status = response->status;
    guest->piece_follows = buf_len(&start) > 0;
    TRY(client_gone(guest->type->send_head(guest, response), err));
    Str piece = buf_str(&start);
    do
        TRY(client_gone(piece.len > 0 ? guest->type->send_piece(guest, piece) : 0, err));
    while (TRY(read_metered(&attempt->metered, &piece, after(HTTP_STALL), err)));

    Buf *trailers = &attempt->lease.stream->trailers;
    if (attempt->redacts)
        response_filter_trailers(&attempt->filter, trailers);
    TRY(client_gone(guest->type->send_end(guest, buf_str(trailers)), err));
    exchange->is_complete = true;
    while (!attempt->upload_is_over && !exchange->request->is_http10)
        TRY(cond_wait(&attempt->upload_ended, NEVER));
    return 0;
}

static int relay_websocket(Attempt *attempt, Error *err) {
    Exchange *exchange = attempt->exchange;
    _cleanup_(websocket_filter_free) WebSocketFilter frames = {.redactor = &attempt->filter.redactor};
    TRY(fiber_group_wait_below(&attempt->uploader, 1, NEVER));
    websocket_set_upgrade_fields(&attempt->response);
    exchange->status = 101;
    TRY(client_gone(exchange->guest->type->send_head(exchange->guest, &attempt->response), err));
    return tunnel_run(&(Tunnel){exchange->flow, .frames = attempt->redacts ? &frames : NULL,
                                .before_down = check_for_new_secrets, .context = attempt},
                      &attempt->lease.upstream->conn, err);
}

static int run_attempt(Attempt *attempt, Error *err) {
    TRY(send_head(attempt, err));
    fiber_spawn(&attempt->uploader, upload, attempt);
    int r = await_response(attempt, err);
    if (r >= 0 && attempt->upload_is_over)
        replay_drop(attempt->replay);
    if (r >= 0)
        r = attempt->response.status == 101 ? relay_websocket(attempt, err) : download(attempt, err);
    if (attempt->upload_result == -EACCES || (r < 0 && attempt->upload_result == -EBADMSG))
        return fail(err, -EACCES, "%s", attempt->upload_error.message);
    return r;
}

static bool has_safe_method(const HttpHead *request) {
    return str_equal(request->method, STR("GET")) || str_equal(request->method, STR("HEAD"));
}

int exchange_forward(Exchange *exchange, Error *err) {
    const HttpHead *request = exchange->request;
    _cleanup_(replay_drop) Replay replay = {};
    exchange->began = clock_now();
    TRY(budget_begin(exchange->flow->gateway, http_head_size(request) + request->length, err));
    for (unsigned n_attempts = 1;; n_attempts++) {
        update_matcher(exchange->flow);
        exchange->flow->matcher_users++;
        _cleanup_(attempt_free) Attempt attempt = {.metered = {read_metered},
                                                   .unredacted = {read_unredacted},
                                                   .exchange = exchange,
                                                   .replay = &replay,
                                                   .filter.redactor.matcher = &exchange->flow->matcher};
        int r = run_attempt(&attempt, err);

        /* A server may close a reused connection just as a request is sent, or a new one to ask for
         * HTTP/1.1. */
        bool was_dropped =
            r == -EAGAIN ||
            (r == -ENODATA && (attempt.lease.is_reused || upstream_lease_requires_http1(&attempt.lease)));
        if (!was_dropped)
            return r == -ENODATA ? -EIO : r;
        fiber_group_stop(&attempt.uploader); /* or it might read a piece that is not kept for replay */
        if (n_attempts == MAX_ATTEMPTS || replay.is_dropped || (r == -ENODATA && !has_safe_method(request)))
            return r;
    }
}
