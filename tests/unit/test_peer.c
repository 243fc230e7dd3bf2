/* Calls between machines, and the relays that run over them. */
#include "test.h"

#include "async/socket.h"
#include "member/relays.h"
#include "protocol/guest.h"
#include "protocol/peer.h"

static void put_frame(Buf *wire, Str envelope, Str bytes) {
    buf_put_uint(wire, envelope.len, 4);
    buf_put_uint(wire, bytes.len, 4);
    buf_append(wire, envelope);
    buf_append(wire, bytes);
}

TEST(a_peers_frame_is_parsed_whole_or_not_at_all) {
    FOR_EACH_CASE(500) {
        _buf_ Buf text = {}, attached = {}, wire = {};
        json_auto_t *envelope = NULL;
        Str bytes;
        buf_printf(&text, "{\"id\":%u}", seed_);
        any_text(&attached, 0, 40, NULL);
        put_frame(&wire, buf_str(&text), buf_str(&attached));
        size_t length = buf_len(&wire), size = buf_len(&text) + buf_len(&attached);
        any_text(&wire, 0, 20, NULL);

        Str part = str_head(buf_str(&wire), any_below(length));
        assert_int_equal(peer_frame_parse(part, 0, &envelope, &bytes), 0);
        assert_fails(peer_frame_parse(str_head(buf_str(&wire), 8), size - 1, &envelope, &bytes), -EMSGSIZE);
        assert_null(envelope);
        assert_int_equal(peer_frame_parse(buf_str(&wire), any_below(2) ? size : 0, &envelope, &bytes),
                         length);
        assert_int_equal(json_u64(envelope, "id"), seed_);
        assert_true(str_equal(bytes, buf_str(&attached)));
    }
}

TEST(a_peers_frame_keeps_to_the_limits_and_holds_one_object) {
    static const struct {
        uint32_t text, bytes;
        int result;
    } headers[] = {
        {PEER_MAX_JSON, PEER_MAX_BYTES, 0},
        {PEER_MAX_JSON + 1, 0, -EMSGSIZE},
        {2, PEER_MAX_BYTES + 1, -EMSGSIZE},
        {UINT32_MAX, 1, -EMSGSIZE},
    };
    FOR_EACH(header, headers) {
        _buf_ Buf wire = {};
        buf_put_uint(&wire, header->text, 4);
        buf_put_uint(&wire, header->bytes, 4);
        assert_int_equal(peer_frame_parse(buf_str(&wire), 0, &(json_t *){NULL}, &(Str){}), header->result);
    }
    static const char *const wrong[] = {"", "[]", "7", "{", "{}{}", "{\"id\":1,\"id\":2}"};
    FOR_EACH(text, wrong) {
        _buf_ Buf wire = {};
        json_auto_t *envelope = NULL;
        put_frame(&wire, str_from(*text), STR("bytes"));
        assert_fails(peer_frame_parse(buf_str(&wire), 0, &envelope, &(Str){}), -EBADMSG);
    }
}

enum {
    MAX_HANDLERS = 8
};

typedef struct {
    Peer *peer;
    Buf noted; /* the bytes of every note */
    size_t n_notes, n_hanging;
    Cond changed;
} End;

static int echo(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    reply->body = json_incref(request->body);
    buf_move(&reply->bytes, &request->bytes);
    return json_flag(request->body, "slowly") ? fiber_sleep(MSEC) : 0;
}

static int ask_back(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    return peer_call(((End *)context)->peer, "echo", request, reply, HOUR, err);
}

static int hang(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    End *end = context;
    end->n_hanging++;
    cond_broadcast(&end->changed);
    int r = fiber_sleep(NEVER);
    end->n_hanging--;
    cond_broadcast(&end->changed);
    return r;
}

static int refuse(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    return fail(err, ERR_QUOTA_EXCEEDED, "not \xff today");
}

static json_t *oversized_body(void) {
    _buf_ Buf text = {};
    memset(buf_reserve(&text, PEER_MAX_JSON), 'a', PEER_MAX_JSON);
    buf_commit(&text, PEER_MAX_JSON);
    return json_pack("{so}", "say", json_stringn_nocheck(buf_str(&text).ptr, buf_len(&text)));
}

static int say_too_much(void *context, PeerMessage *request, PeerMessage *reply, Error *err) {
    reply->body = oversized_body();
    return 0;
}

static int handle(void *context, const char *name, PeerMessage *request, PeerMessage *reply, Error *err) {
    static const PeerMethod methods[] = {{"echo", echo},     {"ask_back", ask_back},         {"hang", hang},
                                         {"refuse", refuse}, {"say_too_much", say_too_much}, {}};
    return peer_dispatch(methods, context, name, request, reply, err);
}

static void take_note(void *context, const char *name, const json_t *body, Str bytes) {
    End *end = context;
    if (streq(name, "count"))
        assert_int_equal(json_u64(body, "number"), end->n_notes++);
    buf_append(&end->noted, bytes);
}

typedef struct {
    End near, far;
} Pair;

static void pair_open(Pair *pair) {
    static const PeerProtocol protocol = {handle, take_note, .max_handlers = MAX_HANDLERS, .max_frame = MIB};
    int fds[2];
    *pair = (Pair){};
    assert_ok(unix_pair(fds));
    pair->near.peer = peer_new(&(Conn){.fd = fds[0]}, "the far end", &protocol, &pair->near);
    pair->far.peer = peer_new(&(Conn){.fd = fds[1]}, "the near end", &protocol, &pair->far);
}

static void pair_free(Pair *pair) {
    peer_free(pair->near.peer);
    peer_free(pair->far.peer);
    buf_free(&pair->near.noted);
    buf_free(&pair->far.noted);
}
#define _pair_ _cleanup_(pair_free)

static int call(const End *end, const char *name, Error *err) {
    return peer_call(end->peer, name, &(PeerMessage){}, NULL, HOUR, err);
}

static void wait_for_hanging(End *end, size_t count) {
    while (end->n_hanging != count)
        assert_ok(cond_wait(&end->changed, after(MINUTE)));
}

static void check_echo(void *peer) {
    _buf_ Buf bytes = {};
    any_text(&bytes, 0, any_below(20) ? 100 : 400 * KIB, NULL);
    json_auto_t *body = json_pack("{si, sb}", "number", (int)any_below(1000000), "slowly", (int)any_below(2));
    _peer_message_ PeerMessage request = {json_incref(body)}, reply = {};
    buf_append(&request.bytes, buf_str(&bytes));
    assert_ok(peer_call(peer, any_below(2) ? "echo" : "ask_back", &request, &reply, HOUR, NULL));
    assert_true(json_equal(reply.body, body));
    assert_true(str_equal(buf_str(&reply.bytes), buf_str(&bytes)));
}

FIBER_TEST(calls_in_both_directions_each_get_their_own_answer) {
    FOR_EACH_CASE(40) {
        _pair_ Pair pair;
        FiberGroup callers = {};
        pair_open(&pair);
        for (int i = 0; i < MAX_HANDLERS; i++)
            fiber_spawn(&callers, check_echo, any_below(2) ? pair.near.peer : pair.far.peer);
        assert_ok(fiber_group_wait_below(&callers, 1, after(MINUTE)));
    }
}

FIBER_TEST(notes_arrive_in_order_and_before_a_later_call) {
    FOR_EACH_CASE(20) {
        _pair_ Pair pair;
        _buf_ Buf sent = {};
        pair_open(&pair);
        for (int i = 0; i < 100; i++) {
            size_t start = buf_len(&sent);
            any_text(&sent, 0, any_below(10) ? 10 : 50000, NULL);
            peer_note(pair.near.peer, "count", json_pack("{si}", "number", i),
                      str_skip(buf_str(&sent), start));
            if (any_below(20) == 0)
                assert_ok(call(&pair.far, "echo", NULL));
        }
        assert_ok(call(&pair.near, "echo", NULL));
        assert_int_equal(pair.far.n_notes, 100);
        assert_true(str_equal(buf_str(&pair.far.noted), buf_str(&sent)));
    }
}

FIBER_TEST(a_failed_call_says_why_and_leaves_the_peer_open) {
    _pair_ Pair pair;
    Error err;
    pair_open(&pair);
    assert_fails(call(&pair.near, "refuse", &err), ERR_QUOTA_EXCEEDED);
    assert_string_equal(err.message, "not ? today");
    assert_fails(call(&pair.near, "unlisted", &err), -EOPNOTSUPP);
    assert_mentions(err, "\"unlisted\"");
    assert_fails(call(&pair.near, "say_too_much", &err), ERR_LIMIT_REACHED);
    assert_mentions(err, "the answer to say_too_much is too large");
    assert_fails(peer_call(pair.near.peer, "echo", &(PeerMessage){oversized_body()}, NULL, HOUR, &err),
                 ERR_LIMIT_REACHED);
    assert_mentions(err, "too large to send to the far end");
    assert_fails(peer_call(pair.near.peer, "hang", &(PeerMessage){}, NULL, MSEC, &err), ERR_UNAVAILABLE);
    assert_mentions(err, "the far end did not answer in time");
    assert_ok(call(&pair.near, "echo", NULL));
    wait_for_hanging(&pair.far, 0);
}

static void hang_until_cancelled(void *end) {
    assert_fails(call(end, "hang", NULL), -ECANCELED);
}

FIBER_TEST(a_cancelled_call_stops_its_own_handler_and_makes_room_for_another) {
    FOR_EACH_CASE(20) {
        _pair_ Pair pair;
        FiberGroup callers[MAX_HANDLERS] = {};
        Error err;
        pair_open(&pair);
        FOR_EACH(caller, callers)
            fiber_spawn(caller, hang_until_cancelled, &pair.near);
        wait_for_hanging(&pair.far, MAX_HANDLERS);
        assert_fails(call(&pair.near, "echo", &err), ERR_UNAVAILABLE);
        assert_mentions(err, "too many requests");

        for (size_t left = MAX_HANDLERS; left > 0;) {
            FiberGroup *caller = &ANY_OF(callers);
            left -= caller->count;
            fiber_group_stop(caller);
            wait_for_hanging(&pair.far, left);
            assert_ok(call(&pair.far, "echo", NULL)); /* lets the handler's place come free */
            assert_ok(call(&pair.near, "echo", NULL));
            assert_int_equal(pair.far.n_hanging, left);
        }
    }
}

static void hang_until_cut(void *end) {
    Error err;
    assert_fails(call(end, "hang", &err), ERR_UNAVAILABLE);
    assert_mentions(err, "hung up before it answered");
}

FIBER_TEST(freeing_a_peer_ends_its_handlers_and_the_calls_at_both_ends) {
    _pair_ Pair pair;
    FiberGroup callers = {};
    pair_open(&pair);
    fiber_spawn(&callers, hang_until_cut, &pair.near);
    fiber_spawn(&callers, hang_until_cut, &pair.far);
    wait_for_hanging(&pair.near, 1);
    wait_for_hanging(&pair.far, 1);
    peer_free(TAKE(pair.far.peer));
    assert_int_equal(pair.far.n_hanging, 0);
    assert_ok(fiber_group_wait_below(&callers, 1, after(MINUTE)));
    assert_false(peer_is_open(pair.near.peer));
    hang_until_cut(&pair.near);
}

FIBER_TEST(a_frame_over_the_protocols_limit_ends_the_connection) {
    static const char filler[MIB];
    _pair_ Pair pair;
    pair_open(&pair);
    peer_note(pair.near.peer, "large", json_object(), (Str){filler, sizeof(filler)});
    assert_ok(peer_wait_closed(pair.near.peer, after(MINUTE)));
    assert_false(peer_is_open(pair.far.peer));
    assert_int_equal(buf_len(&pair.far.noted), 0);
}

enum {
    STREAMS = 3
};

/* A control server's streams, relayed by a node to a guest that echoes them. The node is the near end. */
typedef struct {
    Pair pair;
    Mux control, guest;
    Channel channel;
    Relays relays;
    bool is_stopping;
    uint64_t marker, sent[STREAMS], received[STREAMS];
} Route;

static void start_node(Route *route) {
    channel_init(&route->channel);
    route->relays = (Relays){&route->channel, &route->is_stopping, .grace = HOUR};
}

static void stop_node(Route *route) {
    relays_free(&route->relays);
    channel_free(&route->channel);
}

static void attach(Route *route, bool resumes) {
    json_auto_t *body = json_pack("{si, sb, sb}", "id", 1, "attach", true, "resumes", resumes);
    assert_ok(call(&route->pair.near, "echo", NULL));
    buf_clear(&route->pair.far.noted);
    mux_hello(&route->control, ++route->marker);
    mux_hello(&route->channel.mux, ++route->marker);
    mux_disconnect(&route->guest);
    relays_take_note(&route->relays, route->pair.near.peer, body, STR(""));
}

static void route_open(Route *route) {
    *route = (Route){.marker = UINT64_C(0x1122334455667700)};
    pair_open(&route->pair);
    mux_init_host(&route->control, 1);
    mux_init_guest(&route->guest);
    start_node(route);
    attach(route, false);
    for (int i = 0; i < STREAMS; i++)
        mux_open(&route->control);
}

static void route_free(Route *route) {
    stop_node(route);
    pair_free(&route->pair);
    mux_free(&route->control);
    mux_free(&route->guest);
}
#define _route_ _cleanup_(route_free)

static void deliver(Buf *from, Mux *to, size_t limit) {
    Str bytes = str_head(buf_str(from), limit);
    buf_append(&to->in, bytes);
    buf_consume(from, bytes.len);
    assert_ok(mux_receive(to));
}

static size_t any_limit(bool is_busy) {
    return is_busy ? any_below(any_below(2) ? 100 : 100000) : SIZE_MAX;
}

static void run_control(Route *route, bool is_busy) {
    static const char padding[MUX_MAX_MESSAGE - 8];
    MuxStream *stream;
    TAILQ_FOREACH(stream, &route->control.streams, link) {
        MuxMessage message;
        assert_false(stream->gone);
        if (is_busy && mux_can_send(stream)) {
            _buf_ Buf payload = {};
            buf_put_uint(&payload, route->sent[stream->id - 1]++, 8);
            buf_append(&payload, (Str){padding, any_below(sizeof(padding))});
            mux_send(stream, MSG_DATA, buf_str(&payload));
        }
        for (; (!is_busy || any_below(3) == 0) && mux_peek(stream, &message); mux_consume(stream))
            assert_int_equal(read_u64(&(Reader){.rest = message.payload}), route->received[stream->id - 1]++);
    }
}

/* While it is busy the control server sends more, and each link carries only a part of what waits. */
static void route_step(Route *route, bool is_busy) {
    json_auto_t *body = json_pack("{si}", "id", 1);
    run_control(route, is_busy);
    mux_flush(&route->control);
    Str frames = str_head(buf_str(&route->control.out), any_limit(is_busy));
    relays_take_note(&route->relays, route->pair.near.peer, body, frames);
    buf_consume(&route->control.out, frames.len);

    mux_flush(&route->channel.mux);
    deliver(&route->channel.mux.out, &route->guest, any_limit(is_busy));
    MuxStream *stream;
    TAILQ_FOREACH(stream, &route->guest.streams, link)
        for (MuxMessage message; mux_can_send(stream) && mux_peek(stream, &message); mux_consume(stream))
            mux_send(stream, message.kind, message.payload);
    mux_flush(&route->guest);
    deliver(&route->guest.out, &route->channel.mux, any_limit(is_busy));
    channel_wake_calls(&route->channel);

    assert_ok(call(&route->pair.near, "echo", NULL)); /* the notes arrive before its answer */
    deliver(&route->pair.far.noted, &route->control, any_limit(is_busy));
}

static void move_node(Route *route) {
    _buf_ Buf saved = {};
    relays_save(&route->relays, &saved);
    assert_true(relays_are_empty(&route->relays));
    stop_node(route);
    start_node(route);
    route->is_stopping = false;
    assert_ok(relays_load(&route->relays, buf_str(&saved)));
    attach(route, true);
}

static void route_settle(Route *route) {
    for (int step = 0; step < 60; step++)
        route_step(route, false);
}

FIBER_TEST(a_relay_loses_and_repeats_nothing_whenever_its_sandbox_moves) {
    FOR_EACH_CASE(12) {
        _route_ Route route;
        route_open(&route);
        for (int step = 0; step < 120; step++) {
            route_step(&route, true);
            if (any_below(20) == 0)
                move_node(&route);
        }
        route_settle(&route);
        assert_true(route.sent[0] > 0);
        assert_memory_equal(route.sent, route.received, sizeof(route.sent));
        assert_int_equal(route.channel.n_calls, STREAMS);
    }
}

FIBER_TEST(a_move_closes_the_streams_that_were_the_last_servers_own) {
    _route_ Route route;
    route_open(&route);
    route_settle(&route);
    uint32_t own = mux_open(&route.channel.mux)->id;
    route_settle(&route);
    assert_non_null(mux_find(&route.guest, own));
    move_node(&route);
    route_settle(&route);
    assert_null(mux_find(&route.guest, own));
    assert_int_equal(route.channel.mux.n_streams, STREAMS);
}

/* A server that is stopping takes frames, but neither opens nor closes the guest's streams for them. */
FIBER_TEST(a_stream_that_is_closed_while_the_server_stops_does_not_spoil_the_save) {
    _route_ Route route;
    route_open(&route);
    route_settle(&route);
    route.is_stopping = true;
    mux_close(&route.control, TAILQ_FIRST(&route.control.streams));
    route_step(&route, false);
    move_node(&route);
    route_step(&route, true);
    route_settle(&route);
    assert_null(mux_find(&route.guest, 1));
    assert_int_equal(route.received[1] + route.received[2], 2);
}

FIBER_TEST(a_stream_that_is_opened_while_the_server_stops_is_served_after_the_move) {
    _route_ Route route;
    route_open(&route);
    route_step(&route, false); /* the handshake */
    route.is_stopping = true;
    route_settle(&route);
    assert_true(route.control.established && route.channel.n_calls == 0);
    move_node(&route);
    route_step(&route, true);
    route_settle(&route);
    assert_int_equal(route.received[0] + route.received[1] + route.received[2], STREAMS);
}

FIBER_TEST(damaged_relays_load_consistently_or_leave_nothing_behind) {
    _route_ Route route;
    _buf_ Buf saved = {};
    route_open(&route);
    route_settle(&route);
    mux_send(TAILQ_FIRST(&route.control.streams), MSG_DATA, STR("\0\0\0\0\0\0\0\0"));
    route_settle(&route);
    relays_save(&route.relays, &saved);

    FOR_EACH_CASE(1000) {
        _buf_ Buf damaged = {};
        buf_append(&damaged, str_head(buf_str(&saved), any_below(4) ? SIZE_MAX : any_below(buf_len(&saved))));
        mutate(&damaged);
        stop_node(&route);
        start_node(&route);
        int r = relays_load(&route.relays, buf_str(&damaged));
        size_t n_open = 0;
        const MuxStream *stream;
        TAILQ_FOREACH(stream, &route.channel.mux.streams, link) {
            assert_null(stream->user);
            n_open += !stream->closing;
        }
        assert_int_equal(route.channel.n_calls, n_open);
        if (r != 0) {
            assert_fails(r, -EPROTO);
            assert_true(relays_are_empty(&route.relays));
            assert_int_equal(route.channel.mux.n_streams, 0);
        }
    }
}
