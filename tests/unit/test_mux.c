#include "test.h"

#include "protocol/guest.h"
#include "protocol/mux.h"

enum {
    STREAMS = 3
};

typedef struct {
    Mux host, guest;
    uint64_t marker;
} Link;

static void link_open(Link *link) {
    mux_init_host(&link->host, 1);
    mux_init_guest(&link->guest);
    mux_hello(&link->host, link->marker = UINT64_C(0x1122334455667700));
}

static void link_free(Link *link) {
    mux_free(&link->host);
    mux_free(&link->guest);
}

static void carry(Mux *from, Mux *to, size_t limit) {
    mux_flush(from);
    Str bytes = str_head(buf_str(&from->out), limit);
    buf_append(&to->in, bytes);
    buf_consume(&from->out, bytes.len);
    assert_ok(mux_receive(to));
}

static void settle(Link *link) {
    for (int i = 0; i < 20; i++) {
        carry(&link->host, &link->guest, SIZE_MAX);
        carry(&link->guest, &link->host, SIZE_MAX);
    }
}

/* Message N of a stream says N, and is padded with what looks like the start of a handshake. */
static void send_next(MuxStream *stream, uint64_t *sent) {
    _buf_ Buf payload = {};
    buf_put_uint(&payload, (*sent)++, 8);
    Mux forger;
    mux_init_host(&forger, 666);
    mux_hello(&forger, 666);
    for (size_t count = any_below(4) ? 1 : any_below(600); count > 0; count--)
        buf_append(&payload, buf_str(&forger.out));
    mux_free(&forger);
    mux_send(stream, MSG_DATA, buf_str(&payload));
}

static void receive_some(MuxStream *stream, uint64_t *received, size_t limit) {
    for (MuxMessage message; limit > 0 && mux_peek(stream, &message); limit--, mux_consume(stream))
        assert_int_equal(read_u64(&(Reader){.rest = message.payload}), (*received)++);
}

typedef struct {
    uint64_t sent[2][STREAMS], received[2][STREAMS];
} Tally;

static void work(Mux *mux, Tally *tally, bool keep_sending) {
    MuxStream *stream;
    TAILQ_FOREACH(stream, &mux->streams, link) {
        assert_false(stream->gone);
        if (keep_sending && any_below(2) && mux_can_send(stream))
            send_next(stream, &tally->sent[mux->is_host][stream->id - 1]);
        receive_some(stream, &tally->received[!mux->is_host][stream->id - 1],
                     keep_sending ? any_below(3) : SIZE_MAX);
    }
}

static void finish(Link *link, Tally *tally) {
    for (int round = 0; round < 10; round++) {
        if (!link->host.established)
            mux_repeat_hello(&link->host);
        settle(link);
        work(&link->host, tally, false);
        work(&link->guest, tally, false);
    }
    assert_memory_equal(tally->sent, tally->received, sizeof(tally->sent));
}

TEST(each_message_arrives_once_and_in_order_wherever_the_link_is_cut) {
    FOR_EACH_CASE(60) {
        _cleanup_(link_free) Link link;
        Tally tally = {};
        link_open(&link);
        for (int i = 0; i < STREAMS; i++)
            mux_open(&link.host);

        for (int step = 0; step < 300; step++) {
            work(&link.host, &tally, true);
            work(&link.guest, &tally, true);
            carry(&link.host, &link.guest, any_below(any_below(2) ? 100 : 60000));
            carry(&link.guest, &link.host, any_below(any_below(2) ? 100 : 60000));
            if (any_below(25) == 0) {
                mux_hello(&link.host, ++link.marker);
                if (any_below(2)) /* on a serial port the guest may never learn of the cut */
                    mux_disconnect(&link.guest);
            } else if (!link.host.established && any_below(3) == 0) {
                mux_repeat_hello(&link.host);
            }
        }
        finish(&link, &tally);
    }
}

/* As when the end goes to another process. */
static void save_and_load(Mux *mux) {
    _buf_ Buf saved = {};
    bool is_host = mux->is_host;
    mux_save(mux, &saved);
    mux_free(mux);
    if (is_host)
        mux_init_host(mux, 99);
    else
        mux_init_guest(mux);
    Reader reader = {.rest = buf_str(&saved)};
    assert_ok(mux_load(mux, &reader));
    assert_int_equal(reader.rest.len, 0);
}

TEST(each_message_arrives_once_and_in_order_wherever_an_end_is_saved_and_loaded) {
    FOR_EACH_CASE(30) {
        _cleanup_(link_free) Link link;
        Tally tally = {};
        link_open(&link);
        for (int step = 0; step < 300; step++) {
            if (link.host.n_streams < STREAMS && any_below(20) == 0)
                mux_open(&link.host);
            work(&link.host, &tally, true);
            work(&link.guest, &tally, true);
            carry(&link.host, &link.guest, any_below(any_below(2) ? 100 : 60000));
            carry(&link.guest, &link.host, any_below(any_below(2) ? 100 : 60000));
            if (any_below(25) == 0) {
                save_and_load(any_below(2) ? &link.host : &link.guest);
                mux_hello(&link.host, ++link.marker);
                mux_disconnect(&link.guest);
            }
        }
        finish(&link, &tally);
    }
}

TEST(a_close_survives_a_save_and_no_id_is_used_again) {
    _cleanup_(link_free) Link link;
    link_open(&link);
    MuxStream *first = mux_open(&link.host), *last = mux_open(&link.host);
    settle(&link);
    mux_close(&link.host, last);
    settle(&link);
    mux_close(&link.host, first);
    save_and_load(&link.host);
    mux_hello(&link.host, ++link.marker);
    settle(&link);
    assert_null(mux_find(&link.guest, 1));
    assert_int_equal(link.host.n_streams, 0);
    assert_int_equal(mux_open(&link.host)->id, 3);
}

TEST(no_part_of_a_saved_mux_passes_for_the_whole) {
    _cleanup_(link_free) Link link;
    _buf_ Buf saved = {};
    link_open(&link);
    mux_send(mux_open(&link.host), MSG_DATA, STR("request"));
    mux_open(&link.host);
    mux_save(&link.host, &saved);
    for (size_t length = 0; length < buf_len(&saved); length++) {
        _cleanup_(mux_free) Mux mux;
        mux_init_host(&mux, 1);
        assert_fails(mux_load(&mux, &(Reader){.rest = str_head(buf_str(&saved), length)}), -EPROTO);
    }
}

TEST(a_close_survives_a_cut_and_the_stream_is_never_made_again) {
    _cleanup_(link_free) Link link;
    link_open(&link);
    MuxStream *stream = mux_open(&link.host);
    settle(&link);
    mux_close(&link.host, stream);
    mux_flush(&link.host);
    mux_hello(&link.host, ++link.marker);
    settle(&link);

    assert_int_equal(link.host.n_streams, 0);
    stream = TAILQ_FIRST(&link.guest.streams);
    assert_true(stream->gone && !stream->orphaned);
    mux_close(&link.guest, stream);

    frame_encode(&link.guest.in, &(Frame){.marker = link.marker, .type = FRAME_OPEN, .stream = 1});
    assert_ok(mux_receive(&link.guest));
    assert_int_equal(link.guest.n_streams, 0);
}

TEST(a_new_epoch_orphans_the_old_streams) {
    _cleanup_(link_free) Link link;
    link_open(&link);
    mux_open(&link.host);
    settle(&link);
    mux_free(&link.host);
    mux_init_host(&link.host, 2);
    mux_hello(&link.host, ++link.marker);
    mux_send(mux_open(&link.host), MSG_DATA, STR("new"));
    settle(&link);

    MuxStream *old = TAILQ_FIRST(&link.guest.streams), *new = TAILQ_NEXT(old, link);
    MuxMessage message;
    assert_true(old->orphaned && !mux_peek(old, &message));
    assert_true(mux_peek(new, &message));
    assert_str(message.payload, "new");
}

TEST(a_guest_cannot_overrun_its_window_or_acknowledge_what_was_not_sent) {
    static const char filler[MUX_MAX_MESSAGE];
    _cleanup_(link_free) Link link;
    link_open(&link);
    const MuxStream *stream = mux_open(&link.host);
    settle(&link);

    int r = 0;
    for (int i = 0; r == 0 && i < 100; i++) {
        frame_encode(
            &link.host.in,
            &(Frame){
                link.marker, FRAME_DATA, MSG_DATA, 1, buf_len(&stream->inbox), {filler, sizeof(filler)}});
        r = mux_receive(&link.host);
    }
    assert_fails(r, -EPROTO);
    assert_in_range(buf_len(&stream->inbox), 0, MUX_WINDOW);

    frame_encode(&link.host.in, &(Frame){.marker = link.marker, .type = FRAME_ACK, .stream = 1, .offset = 1});
    assert_fails(mux_receive(&link.host), -EPROTO);
}

TEST(any_field_is_found_among_others_and_never_beyond_the_end) {
    FOR_EACH_CASE(500) {
        _buf_ Buf fields = {}, text = {};
        any_text(&text, 1, 40, NULL);
        field_put(&fields, TAG_ARG, buf_str(&text));
        field_put_uint(&fields, TAG_PID, seed_);
        field_put(&fields, TAG_TEXT, buf_str(&text));
        assert_int_equal(field_uint(buf_str(&fields), TAG_PID), seed_);
        assert_true(str_equal(field_get(buf_str(&fields), TAG_TEXT), buf_str(&text)));
        assert_int_equal(field_get(str_head(buf_str(&fields), any_below(buf_len(&fields))), TAG_TEXT).len, 0);
    }
}
