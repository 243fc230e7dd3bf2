/* An admitted request on its way. Its body goes up on a second fiber while the response comes down, so that
 * "100 Continue", early answers and streams in both directions all work in constant memory. */
#include "gateway/budget.h"
#include "gateway/http/exchange.h"
#include "gateway/tunnel.h"
#include "http/websocket.h"

/* For the answer to a client that has stopped sending, and may or may not have gone. */
#define HALF_CLOSED_WAIT (1 * MINUTE)

/* For a short body, whose length after scrubbing can then be stated. */
#define GATHER_WAIT (250 * MSEC)

enum {
    MAX_ATTEMPTS = 3,
    MAX_GATHERED = 1 * MIB,
    MAX_REPLAY = 512 * KIB, /* more than passes before a server can answer the head */
    MAX_REPLAY_IN_ALL = 32 * MIB,
};

/* A copy of the body as it streams to an HTTP/2 server, which may yet ask for the request again. */
typedef struct {
    Buf body;
    bool is_dropped;
} Replay;

static size_t replay_in_all;

static void replay_drop(Replay *replay) {
    replay_in_all -= buf_len(&replay->body);
    buf_free(&replay->body);
    replay->is_dropped = true;
}

typedef struct {
    HttpSource metered;    /* first: what the guest gets, counted */
    HttpSource unscrubbed; /* the upstream's content */
    Exchange *exchange;
    Replay *replay;
    Carrier carrier;
    HttpHead sent, response;
    Buf filled; /* the body, if a login has changed it */

    bool scrubs;          /* a secret goes to this host, or its cookies are kept */
    bool has_credentials; /* the request has been given a secret or a kept cookie */

    Echo echo;

    FiberGroup uploader;
    bool upload_is_over;
    Cond upload_ended;
    int upload_result;
    Error upload_trouble;
} Trip;

static void trip_free(Trip *trip) {
    fiber_group_stop(&trip->uploader);
    echo_free(&trip->echo);
    buf_free(&trip->filled);
    trip->exchange->flow->needle_users--;
    carrier_close(&trip->carrier);
    http_head_free(&trip->sent);
    http_head_free(&trip->response);
}

/* A secret that has gone is still looked for until no response that might echo it is under way. */
static void update_needles(Flow *flow) {
    const Gateway *gateway = flow->gateway;
    uint64_t changes = gateway->credentials.changes;
    if (flow->needles_as_of == changes)
        return;
    if (flow->needle_users == 0)
        matcher_free(&flow->matcher);
    credentials_add_needles(&gateway->credentials, &flow->host, &flow->matcher);
    flow->needles_as_of = changes;
}

/* Returns whether it has anything to look for. */
static bool update_scrubber(Trip *trip) {
    Flow *flow = trip->exchange->flow;
    Redactor *scrubber = &trip->echo.scrubber;
    update_needles(flow);
    scrubber->doubtful = scrubber->doubtful ?: cookies_needles(&flow->gateway->cookies, &flow->host);
    return flow->matcher.count > 0 || scrubber->doubtful;
}

/* Once for the request, and again for the response, since a secret may have come in between. */
static bool decide_on_scrubbing(Trip *trip) {
    return trip->scrubs = update_scrubber(trip) || trip->exchange->visit.keeper[0];
}

/* For each piece that comes, as any of them may echo a value that was first sent a moment ago. */
static int keep_up_with_secrets(void *context, Error *err) {
    Trip *trip = context;
    if (update_scrubber(trip) && !trip->scrubs)
        return fail(
            err, -EACCES,
            "a secret now goes to %s, and this response began too early to be checked for it; send the "
            "request again",
            trip->exchange->flow->host.name);
    return 0;
}

static int read_unscrubbed(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    Trip *trip = (Trip *)((char *)source - offsetof(Trip, unscrubbed));
    HttpSource *content = &trip->carrier.stream->content;
    int has_more = TRY(content->read(content, ret, deadline, err));
    return keep_up_with_secrets(trip, err) ?: has_more;
}

/* Counted after scrubbing, or the budget and the log would tell how well an echo was compressed. */
static int read_metered(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    Trip *trip = (Trip *)source;
    HttpSource *content = trip->scrubs ? &trip->echo.content : &trip->unscrubbed;
    if (TRY(content->read(content, ret, deadline, err)) == 0)
        return 0;
    TRY(budget_spend(trip->exchange->flow->gateway, BUDGET_DOWNLOAD, ret->len, err));
    trip->exchange->down += ret->len;
    return 1;
}

static int record_request(Exchange *exchange, const Choice *choice, size_t cookies, const Strv *dropped,
                          Error *err) {
    _buf_ Buf names = {};
    strv_free(&exchange->secrets);
    for (size_t i = 0; i < choice->count && !choice->is_withheld; i++) {
        STRV_ADD(&exchange->secrets, choice->items[i].credential->name);
        buf_append(&names, i ? STR(",") : STR(""));
        buf_append(&names, str_from(choice->items[i].credential->name));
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

/* Returns how many kept cookies it has put in. */
static size_t set_cookies(Trip *trip, const Choice *choice, Strv *dropped) {
    Exchange *exchange = trip->exchange;
    exchange->visit.sends_only_kept = choice->drops_cookies;
    if (exchange->visit.keeper[0] && !request_asks_for_echo(exchange->request, &exchange->overrides))
        return jar_fill_request(&exchange->flow->gateway->cookies.jar, &exchange->visit, &trip->sent);
    if (choice->drops_cookies && http_field(&trip->sent, STR("Cookie")).ptr) {
        http_remove_field(&trip->sent, STR("Cookie"));
        STRV_ADD(dropped, "Cookie");
    }
    return 0;
}

/* The credentials are got before dialling too, so that an upstream sees nothing of a request that lacks them.
 */
static int send_head(Trip *trip, Error *err) {
    Exchange *exchange = trip->exchange;
    Gateway *gateway = exchange->flow->gateway;
    Choice choice;
    TRY(exchange_choose_credentials(exchange, &choice, err));
    TRY(carrier_open(exchange->flow, exchange->wants_websocket, &trip->carrier, err));
    TRY(exchange_choose_credentials(exchange, &choice, err));

    trip->sent = http_head_borrow(exchange->request);
    if (decide_on_scrubbing(trip))
        echo_prepare_request(&trip->echo, &trip->sent);
    _strv_ Strv dropped = {};
    choice_drop_others(&choice, &trip->sent, &dropped);
    size_t cookies = set_cookies(trip, &choice, &dropped);
    TRY(credentials_apply(&choice, &trip->sent, buf_str(&exchange->body), &trip->filled, err));
    TRY(budget_spend(gateway, BUDGET_UPLOAD, http_head_size(exchange->request), err));
    TRY(record_request(exchange, &choice, cookies, &dropped, err));
    trip->has_credentials = exchange->secrets.count > 0 || cookies > 0;
    int r = trip->carrier.stream->type->send_head(trip->carrier.stream, &trip->sent);
    return r < 0 ? fail(err, r == -ECANCELED ? r : -ENODATA, "cannot send the request: %s", error_text(r))
                 : 0;
}

static void keep_for_replay(Trip *trip, Str piece) {
    Replay *replay = trip->replay;
    if (replay->is_dropped || !trip->carrier.upstream->http2 || trip->exchange->status ||
        buf_len(&replay->body) + piece.len > MAX_REPLAY || replay_in_all + piece.len > MAX_REPLAY_IN_ALL) {
        replay_drop(replay);
        return;
    }
    buf_append(&replay->body, piece);
    replay_in_all += piece.len;
}

/* If the upstream stops reading, having answered early, the rest is read and dropped: many clients look at
 * the answer only once they have sent it all. But if it did nothing, the rest is left for the next attempt.
 */
static int pass_piece(Trip *trip, Str piece, bool *is_taken, Error *err) {
    Exchange *exchange = trip->exchange;
    HttpStream *upstream = trip->carrier.stream;
    if (!*is_taken || piece.len == 0)
        return 0;
    TRY(budget_spend(exchange->flow->gateway, BUDGET_UPLOAD, piece.len, err));
    exchange->up += piece.len;
    /* What is counted is the guest's own, or the log would tell the password's length. */
    *is_taken =
        upstream->type->send_piece(upstream, buf_len(&trip->filled) ? buf_str(&trip->filled) : piece) == 0;
    return trip->carrier.upstream->http2 && http2_stream_is_unprocessed(upstream) ? -EAGAIN : 0;
}

static int pass_body(Trip *trip, Error *err) {
    HttpStream *upstream = trip->carrier.stream;
    HttpSource *content = &trip->exchange->guest->content;
    bool is_taken = true;
    TRY(pass_piece(trip, buf_str(&trip->exchange->body), &is_taken, err));
    TRY(pass_piece(trip, buf_str(&trip->replay->body), &is_taken, err));
    for (Str piece; TRY(content->read(content, &piece, after(HTTP_STALL), err));) {
        keep_for_replay(trip, piece);
        TRY(pass_piece(trip, piece, &is_taken, err));
    }

    /* Trailers are dropped: some servers merge them into headers that have been judged. */
    if (is_taken)
        upstream->type->send_end(upstream, STR(""));
    return 0;
}

static void upload(void *argument) {
    Trip *trip = argument;
    Exchange *exchange = trip->exchange;
    HttpStream *guest = exchange->guest, *upstream = trip->carrier.stream;
    int r = trip->upload_result = pass_body(trip, &trip->upload_trouble);
    trip->upload_is_over = true;
    cond_broadcast(&trip->upload_ended);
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
        fiber_group_cancel(&exchange->passage.fiber);
}

static int client_gone(int result, Error *err) {
    return result < 0 ? fail(err, -ECANCELED, "the client has gone") : 0;
}

/* RFC 9110 §9.3.8. A body may have asked for that in a `_method` which could not be read. */
static bool is_answer_to_trace(const HttpHead *response) {
    Str type, parameters;
    str_cut(http_field(response, STR("Content-Type")), ';', &type, &parameters);
    return str_equal_nocase(str_trim(type), STR("message/http"));
}

/* Passes interim responses on, and leaves the final one in the trip. */
static int await_response(Trip *trip, Error *err) {
    Exchange *exchange = trip->exchange;
    HttpStream *upstream = trip->carrier.stream;
    HttpHead *response = &trip->response;
    for (;; http_head_free(response)) {
        int r = upstream->type->read_response(upstream, response, err);
        if (r < 0)
            return fail_context(err, r == -ENODATA || r == -EAGAIN || r == -ECANCELED ? r : -EIO,
                                "no valid response from %s", exchange->flow->host.name);
        if (response->status == 101 && !(exchange->wants_websocket && websocket_has_upgrade_fields(response)))
            return fail(err, -EIO, "%s switched to a protocol that was not asked for",
                        exchange->flow->host.name);

        if (trip->has_credentials && is_answer_to_trace(response))
            return fail(err, -EIO, "%s answered as if to TRACE, which may show secrets; send no `_method`",
                        exchange->flow->host.name);

        TRY(budget_spend(exchange->flow->gateway, BUDGET_DOWNLOAD, http_head_size(response), err));
        http_remove_hop_by_hop(response);
        exchange->visit.now = clock_wall();
        if (exchange->visit.keeper[0])
            TRY(cookies_keep(&exchange->flow->gateway->cookies, &exchange->visit, response, err));
        if (decide_on_scrubbing(trip))
            echo_scrub_head(&trip->echo, response);
        if (response->status >= 200 || response->status == 101)
            return 0;
        TRY(client_gone(exchange->guest->type->send_head(exchange->guest, response), err));
    }
}

/* Scrubbing may change a short body's length, which can be stated again once all of it is there. */
static int restore_length(Trip *trip, Buf *start, Error *err) {
    HttpHead *response = &trip->response;
    if (!TRY(http_source_read_all(&trip->metered, start, MAX_GATHERED, after(GATHER_WAIT), err)) ||
        buf_len(&trip->carrier.stream->trailers) > 0)
        return 0;
    response->framing = HTTP_SIZED;
    response->has_length = true;
    response->length = buf_len(start);
    return 0;
}

static int download(Trip *trip, Error *err) {
    Exchange *exchange = trip->exchange;
    HttpStream *guest = exchange->guest;
    HttpHead *response = &trip->response;
    bool was_sized = response->framing == HTTP_SIZED;
    _buf_ Buf start = {};
    if (trip->scrubs)
        TRY(echo_start(&trip->echo, response, &trip->unscrubbed, err));
    if (was_sized && !trip->echo.is_coded)
        TRY(budget_check(exchange->flow->gateway, BUDGET_DOWNLOAD, response->length, err));
    if (was_sized && response->framing != HTTP_SIZED)
        TRY(restore_length(trip, &start, err));
    else if (was_sized && !trip->scrubs) /* what has come with the head leaves with it */
        TRY(http_source_read_all(&trip->metered, &start, 0, clock_now(), err));

    exchange->status = response->status;
    guest->piece_follows = buf_len(&start) > 0;
    TRY(client_gone(guest->type->send_head(guest, response), err));
    Str piece = buf_str(&start);
    do
        TRY(client_gone(piece.len > 0 ? guest->type->send_piece(guest, piece) : 0, err));
    while (TRY(read_metered(&trip->metered, &piece, after(HTTP_STALL), err)));

    Buf *trailers = &trip->carrier.stream->trailers;
    if (trip->scrubs)
        echo_scrub_trailers(&trip->echo, trailers);
    TRY(client_gone(guest->type->send_end(guest, buf_str(trailers)), err));
    exchange->is_complete = true;
    while (!trip->upload_is_over && !exchange->request->is_http10)
        TRY(cond_wait(&trip->upload_ended, NEVER));
    return 0;
}

static int carry_websocket(Trip *trip, Error *err) {
    Exchange *exchange = trip->exchange;
    _cleanup_(echo_frames_free) EchoFrames frames = {.scrubber = &trip->echo.scrubber};
    TRY(fiber_group_wait_below(&trip->uploader, 1, NEVER));
    websocket_set_upgrade_fields(&trip->response);
    exchange->status = 101;
    TRY(client_gone(exchange->guest->type->send_head(exchange->guest, &trip->response), err));
    return tunnel_carry(&(Tunnel){exchange->flow, .frames = trip->scrubs ? &frames : NULL,
                                  .before_down = keep_up_with_secrets, .context = trip},
                        &trip->carrier.upstream->conn, err);
}

static int travel(Trip *trip, Error *err) {
    TRY(send_head(trip, err));
    fiber_spawn(&trip->uploader, upload, trip);
    int r = await_response(trip, err);
    if (r >= 0 && trip->upload_is_over)
        replay_drop(trip->replay);
    if (r >= 0)
        r = trip->response.status == 101 ? carry_websocket(trip, err) : download(trip, err);
    if (trip->upload_result == -EACCES || (r < 0 && trip->upload_result == -EBADMSG))
        return fail(err, -EACCES, "%s", trip->upload_trouble.message);
    return r;
}

static bool is_safe(const HttpHead *request) {
    return str_equal(request->method, STR("GET")) || str_equal(request->method, STR("HEAD"));
}

int exchange_forward(Exchange *exchange, Error *err) {
    const HttpHead *request = exchange->request;
    _cleanup_(replay_drop) Replay replay = {};
    exchange->began = clock_now();
    TRY(budget_begin(exchange->flow->gateway, http_head_size(request) + request->length, err));
    for (unsigned attempt = 1;; attempt++) {
        update_needles(exchange->flow);
        exchange->flow->needle_users++;
        _cleanup_(trip_free) Trip trip = {.metered = {read_metered},
                                          .unscrubbed = {read_unscrubbed},
                                          .exchange = exchange,
                                          .replay = &replay,
                                          .echo.scrubber.matcher = &exchange->flow->matcher};
        int r = travel(&trip, err);

        /* A server may close a kept connection just as a request sets out, or a new one to get HTTP/1.1. */
        bool was_dropped =
            r == -EAGAIN ||
            (r == -ENODATA && (trip.carrier.is_reused || carrier_requires_http1(&trip.carrier)));
        if (!was_dropped)
            return r == -ENODATA ? -EIO : r;
        fiber_group_stop(&trip.uploader); /* or it might yet read a piece that is not kept */
        if (attempt == MAX_ATTEMPTS || replay.is_dropped || (r == -ENODATA && !is_safe(request)))
            return r;
    }
}
