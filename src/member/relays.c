#include "member/relays.h"

#include "base/alloc.h"
#include "protocol/guest.h"

enum {
    VERSION = 1,
    MAX_RELAYS = 4096, /* of one sandbox */
};

struct Relay {
    uint64_t id;
    Mux mux;              /* each stream's `user` is its stream on the channel, or NULL */
    uint64_t guest_epoch; /* that those belong to */
    Peer *control;        /* NULL while it is detached */
    usec_t expires;       /* then */
    bool is_told_asleep;
    LIST_ENTRY(Relay) link;
};

/* The `user` of a stream that has had its last message. */
static char has_ended;

static MuxStream *inner_of(const MuxStream *outer) {
    return outer->user == &has_ended ? NULL : outer->user;
}

static void close_inner(Channel *channel, MuxStream *outer) {
    if (inner_of(outer)) {
        mux_close(&channel->mux, inner_of(outer));
        channel->n_calls--;
        channel->last_used = clock_wall();
    }
    outer->user = &has_ended;
}

static void tell(Peer *control, uint64_t id, json_t *more, Str frames) {
    json_t *body = json_pack("{sI}", "id", (json_int_t)id);
    json_object_update_new(body, more ?: json_object());
    peer_note(control, "relay", body, frames);
}

/* With no `end`, the control server is not told. */
static void end_relay(Relays *relays, Relay *relay, const char *end) {
    MuxStream *outer;
    if (relay->control && end)
        tell(relay->control, relay->id,
             json_pack("{ss, ss}", "end", end, "why", relays->channel->why_stopped.message), STR(""));
    TAILQ_FOREACH(outer, &relay->mux.streams, link)
        close_inner(relays->channel, outer);
    cond_broadcast(&relays->channel->to_send);
    LIST_REMOVE(relay, link);
    mux_free(&relay->mux);
    free(relay);
}

static void pass_messages(MuxStream *from, MuxStream *to) {
    for (MuxMessage message; mux_can_send(to) && mux_peek(from, &message); mux_consume(from))
        mux_send(to, message.kind, message.payload);
}

static void fail_stream(Channel *channel, MuxStream *outer, int number, Str why) {
    _buf_ Buf fields = {};
    field_put_uint(&fields, TAG_ERRNO, (uint64_t)number);
    field_put(&fields, TAG_TEXT, why);
    mux_send(outer, MSG_FAILED, buf_str(&fields));
    close_inner(channel, outer);
}

static void pump_stream(Relay *relay, Channel *channel, MuxStream *outer) {
    if (outer->gone) {
        close_inner(channel, outer);
        mux_close(&relay->mux, outer);
        return;
    }
    if (!outer->user && (outer->user = mux_open(&channel->mux)))
        channel->n_calls++;
    else if (!outer->user)
        fail_stream(channel, outer, EAGAIN,
                    STR("the sandbox has too many requests under way; wait for one to end"));

    MuxStream *inner = inner_of(outer);
    if (!inner)
        return;
    pass_messages(inner, outer);
    if (!inner->gone)
        pass_messages(outer, inner);
    else if (!inner->orphaned && mux_can_send(outer))
        fail_stream(channel, outer, EIO, STR("the sandbox's guest init dropped the request"));
}

static void send_frames(Relay *relay, bool is_asleep) {
    if (is_asleep != relay->is_told_asleep)
        tell(relay->control, relay->id, json_pack("{sb}", "asleep", is_asleep), STR(""));
    relay->is_told_asleep = is_asleep;
    for (Buf *out = &relay->mux.out; mux_flush(&relay->mux), buf_len(out) > 0; buf_clear(out))
        tell(relay->control, relay->id, NULL, buf_str(out));
}

static bool was_reset(const Relay *relay, const Channel *channel) {
    const MuxStream *outer;
    TAILQ_FOREACH(outer, &relay->mux.streams, link)
        if (inner_of(outer) && relay->guest_epoch != channel->mux.epoch)
            return true;
    return false;
}

static void pump_now(Relays *relays, Relay *relay) {
    Channel *channel = relays->channel;
    bool is_reset = was_reset(relay, channel);
    relay->guest_epoch = channel->mux.epoch;
    FOR_EACH_SAFE(outer, &relay->mux.streams, link)
        if (outer->user || (!is_reset && !channel->stopped))
            pump_stream(relay, channel, outer);
    cond_broadcast(&channel->to_send);
    if (relay->control)
        send_frames(relay, channel->asleep_since);
    if (is_reset || channel->stopped)
        end_relay(relays, relay, channel->stopped ? "stopped" : "reset");
    else if (!relay->control && clock_now() >= relay->expires)
        end_relay(relays, relay, NULL);
}

/* A server that is stopping leaves every stream open, since closing one would end its command. */
static void pump(Relays *relays, Relay *relay) {
    if (!*relays->is_stopping)
        pump_now(relays, relay);
}

static void keep_pumping(void *argument) {
    Relays *relays = argument;
    for (;;) {
        usec_t deadline = NEVER;
        for (Relay *relay = LIST_FIRST(&relays->list), *next; relay; relay = next) {
            next = LIST_NEXT(relay, link);
            deadline = MIN(deadline, relay->control || *relays->is_stopping ? NEVER : relay->expires);
            pump(relays, relay);
        }
        if (relays_are_empty(relays) || cond_wait(&relays->channel->changed, deadline) == -ECANCELED)
            return;
    }
}

static Relay *add_relay(Relays *relays, uint64_t id) {
    Relay *relay = NEW(Relay);
    *relay = (Relay){id, .guest_epoch = relays->channel->mux.epoch, .expires = after(relays->grace)};
    mux_init_guest(&relay->mux);
    LIST_INSERT_HEAD(&relays->list, relay, link);
    if (relays->pump.count == 0)
        fiber_spawn(&relays->pump, keep_pumping, relays);
    return relay;
}

void relay_refuse_note(Peer *control, const json_t *body) {
    if (json_flag(body, "attach"))
        tell(control, json_u64(body, "id"), json_pack("{ss}", "end", "moved"), STR(""));
}

void relays_take_note(Relays *relays, Peer *control, const json_t *body, Str frames) {
    uint64_t id = json_u64(body, "id");
    size_t count = 0;
    Relay *relay = LIST_FIRST(&relays->list);
    for (; relay && relay->id != id; relay = LIST_NEXT(relay, link))
        count++;
    if (json_flag(body, "attach")) {
        if (!relay && (json_flag(body, "resumes") || count >= MAX_RELAYS)) {
            tell(control, id, json_pack("{ss}", "end", "unknown"), STR(""));
            return;
        }
        relay = relay ?: add_relay(relays, id);
        relay->control = control;
        relay->is_told_asleep = false;
        mux_disconnect(&relay->mux);
    }
    if (relay && json_flag(body, "close") && !*relays->is_stopping) {
        end_relay(relays, relay, NULL);
    } else if (relay && relay->control == control) {
        buf_append(&relay->mux.in, frames);
        if (mux_receive(&relay->mux) < 0)
            end_relay(relays, relay, "unknown");
        else
            pump(relays, relay);
    }
}

void relays_detach(Relays *relays, const Peer *control) {
    Relay *relay;
    LIST_FOREACH(relay, &relays->list, link) {
        if (relay->control != control)
            continue;
        relay->control = NULL;
        relay->expires = after(relays->grace);
        cond_broadcast(&relays->channel->changed);
    }
}

static void end_all(Relays *relays, const char *end) {
    for (Relay *relay = LIST_FIRST(&relays->list), *next; relay; relay = next) {
        next = LIST_NEXT(relay, link);
        end_relay(relays, relay, end);
    }
}

void relays_save(Relays *relays, Buf *out) {
    for (Relay *relay = LIST_FIRST(&relays->list), *next; relay; relay = next) {
        next = LIST_NEXT(relay, link);
        pump_now(relays, relay);
    }
    buf_put_uint(out, VERSION, 1);
    mux_save(&relays->channel->mux, out);
    const Relay *relay;
    const MuxStream *outer;
    LIST_FOREACH(relay, &relays->list, link) {
        buf_put_uint(out, relay->id, 8);
        mux_save(&relay->mux, out);
        TAILQ_FOREACH(outer, &relay->mux.streams, link)
            buf_put_uint(out, inner_of(outer) ? inner_of(outer)->id : 0, 4);
    }
    end_all(relays, "moved");
}

/* Until the end, the `user` of a stream on the channel marks it as a relay's. */
static int load_relay(Relays *relays, Reader *reader) {
    Relay *relay = add_relay(relays, read_u64(reader));
    MuxStream *outer;
    TRY(mux_load(&relay->mux, reader));
    TAILQ_FOREACH(outer, &relay->mux.streams, link) {
        MuxStream *inner = mux_find(&relays->channel->mux, read_u32(reader));
        bool is_usable = inner && !inner->user && !inner->closing;
        outer->user = is_usable ? (void *)inner : &has_ended;
        relays->channel->n_calls += is_usable;
        if (is_usable)
            inner->user = &has_ended;
    }
    return reader->failed ? -EPROTO : 0;
}

int relays_load(Relays *relays, Str saved) {
    Mux *mux = &relays->channel->mux;
    Reader reader = {.rest = saved};
    int r = read_u8(&reader) == VERSION ? mux_load(mux, &reader) : -EPROTO;
    for (size_t count = 0; r == 0 && reader.rest.len > 0; count++)
        r = count < MAX_RELAYS ? load_relay(relays, &reader) : -EPROTO;

    /* The others were the last server's own. */
    FOR_EACH_SAFE(inner, &mux->streams, link)
        if (!TAKE(inner->user) && !inner->closing)
            mux_close(mux, inner);
    if (r < 0) {
        end_all(relays, NULL);
        channel_reset(relays->channel, "");
    }
    return r;
}

void relays_free(Relays *relays) {
    fiber_group_stop(&relays->pump);
    end_all(relays, *relays->is_stopping ? NULL : relays->channel->stopped ? "stopped" : "moved");
}
