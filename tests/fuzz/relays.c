/* A blob with the relays that another node has saved, and then a control server's frames for the relay 1. */
#include "fuzz.h"

#include "async/socket.h"
#include "base/fd.h"
#include "member/relays.h"

static const bool is_stopping = false;

static void check_calls(const Channel *channel) {
    size_t n_open = 0;
    const MuxStream *stream;
    TAILQ_FOREACH(stream, &channel->mux.streams, link) {
        assert(!stream->user && buf_len(&stream->outbox) <= MUX_WINDOW &&
               buf_len(&stream->inbox) <= MUX_WINDOW);
        n_open += !stream->closing;
    }
    assert(n_open == channel->n_calls && channel->mux.n_streams <= MUX_MAX_STREAMS);
}

/* Plays one node, which passes the relays on in `out`. */
static int visit(Peer *control, Str saved, Str frames, Buf *out) {
    _cleanup_(channel_free) Channel channel;
    channel_init(&channel);
    _cleanup_(relays_free) Relays relays = {&channel, &is_stopping, .grace = HOUR};
    int r = relays_load(&relays, saved);
    assert(r == 0 || (relays_are_empty(&relays) && channel.mux.n_streams == 0));
    check_calls(&channel);

    json_auto_t *body = json_pack("{si, sb}", "id", 1, "attach", true);
    relays_take_note(&relays, control, body, frames);
    channel.mux.established = true;
    mux_flush(&channel.mux);
    check_calls(&channel);
    relays_save(&relays, out);
    assert(channel.n_calls == 0);
    return r;
}

static int move_twice(void *input) {
    static const PeerProtocol protocol = {};
    _close_pair_ int ends[2] = {-1, -1};
    if (unix_pair(ends) < 0)
        abort();
    _peer_ Peer *control = peer_new(&(Conn){.fd = fd_take(&ends[1])}, "the control server", &protocol, NULL);
    _buf_ Buf first = {}, second = {};
    Reader reader = {.rest = *(Str *)input};
    Str saved = read_blob(&reader);
    visit(control, saved, reader.rest, &first);
    if (visit(control, buf_str(&first), STR(""), &second) < 0)
        abort();
    return 0;
}

static void fuzz(Str input) {
    fiber_main(move_twice, &input);
}
