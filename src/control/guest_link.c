#include "control/guest_link.h"

#include "control/control.h"
#include "control/events.h"
#include "control/rows.h"

#define FIRST_PAUSE (10 * MSEC)
#define STOP_WAIT (3 * SEC)
#define MAX_PAUSE (500 * MSEC)
#define SUSPENDED_POLL (10 * SEC) /* an event normally comes first */

struct GuestLink {
    unsigned references; /* its fiber frees it once there are none */
    Service *service;
    json_t *row;
    bool is_row_stale;
    Channel channel;

    uint64_t relay;
    bool has_relay;       /* the node has answered for it */
    FleetNode *node;      /* that it is attached to, or NULL */
    usec_t stop_deadline; /* 0 unless the node has said that the guest has stopped */
    Error why_stopped;
    FiberGroup locating;
    LIST_ENTRY(GuestLink) link;
};

static void tell(const GuestLink *link, json_t *more, Str frames) {
    json_t *body = json_pack("{sI, ss}", "id", as_integer(link->relay), "sandbox", row_id(link->row));
    json_object_update_new(body, more ?: json_object());
    peer_note(link->node->peer, "relay", body, frames);
}

static void detach(GuestLink *link) {
    LIST_REMOVE(link, link);
    fleet_node_unref(TAKE(link->node));
    mux_disconnect(&link->channel.mux);
    link->is_row_stale = true;
    channel_set_asleep(&link->channel, true);
}

void guest_links_detach(FleetNode *node) {
    for (GuestLink *link = LIST_FIRST(&node->links), *next; link; link = next) {
        next = LIST_NEXT(link, link);
        detach(link);
    }
}

/* Fails the open calls with `result`. Later ones get a new relay. */
static void start_afresh(GuestLink *link, int result, const char *why) {
    link->relay = random_u64() >> 1;
    link->has_relay = false;
    link->stop_deadline = 0;
    link->channel.reset_result = result;
    channel_reset(&link->channel, why);
}

/* The calls fail only once the database shows why, since that is where their clients look next. */
static void note_stop(GuestLink *link, const char *why) {
    error_format(&link->why_stopped, "%s", why);
    link->stop_deadline = after(STOP_WAIT);
}

/* -ECANCELED makes the API hang up, as a server that is restarted does, and so its client attaches again. */
static void end_relay(GuestLink *link, const char *end, const char *why) {
    detach(link);
    if (streq(end, "stopped"))
        note_stop(link, why);
    else if (streq(end, "reset"))
        start_afresh(link, ERR_NOT_RUNNING, why);
    else if (!streq(end, "moved"))
        start_afresh(link, -ECANCELED, "the server of the sandbox's node has been restarted; try again");
}

void guest_links_take_note(void *node, const char *name, const json_t *body, Str frames) {
    GuestLink *link = LIST_FIRST(&((FleetNode *)node)->links);
    while (link && link->relay != json_u64(body, "id"))
        link = LIST_NEXT(link, link);
    if (!link || !streq(name, "relay"))
        return;
    Mux *mux = &link->channel.mux;
    buf_append(&mux->in, frames);
    if (json_object_get(body, "end")) {
        end_relay(link, json_text(body, "end"), json_text(body, "why"));
    } else if (mux_receive(mux) < 0) {
        end_relay(link, "stopped", "the sandbox's node is not following the protocol; upgrade it");
    } else {
        link->has_relay |= mux->established;
        if (json_object_get(body, "asleep"))
            channel_set_asleep(&link->channel, json_flag(body, "asleep"));
        channel_wake_calls(&link->channel);
    }
}

static int attach(GuestLink *link) {
    _fleet_node_ FleetNode *node = NULL;
    TRY(nodes_get(link->service, json_u64(link->row, "node"), &node, NULL));
    TRY(node_connect(node, NULL));
    link->node = TAKE(node);
    LIST_INSERT_HEAD(&link->node->links, link, link);
    Mux *mux = &link->channel.mux;
    mux_hello(mux, random_u64());
    tell(link, json_pack("{sb, sb}", "attach", true, "resumes", link->has_relay), buf_str(&mux->out));
    buf_clear(&mux->out);
    channel_set_asleep(&link->channel, false);
    return 0;
}

/* Returns 1 if the sandbox is on no node. */
static int try_to_attach(GuestLink *link) {
    Error why = {};
    int r = link->is_row_stale ? row_reload(link->service, &link->row, &why) : 0;
    r = r < 0 || !row_is_lost(link->row) ? r : row_refuse_lost(link->row, &why);
    link->is_row_stale = true;
    if (link->stop_deadline) {
        if (r < 0 || json_flag(link->row, "is_removing") || streq(row_state(link->row), "failed") ||
            clock_now() >= link->stop_deadline)
            channel_stop(&link->channel, link->why_stopped.message);
        return 0;
    }
    if (r == ERR_NOT_RUNNING)
        channel_stop(&link->channel, why.message);
    TRY(r);
    return json_object_get(link->row, "node") ? attach(link) : 1;
}

static bool needs_node(const GuestLink *link) {
    return link->references > 0 && !link->node && !link->channel.stopped && link->channel.n_calls > 0;
}

/* It stays for as long as the attachment, so that a node which keeps refusing is asked ever less often. */
static void locate(void *argument) {
    GuestLink *link = argument;
    for (usec_t pause = FIRST_PAUSE; needs_node(link); pause = MIN(2 * pause, MAX_PAUSE)) {
        uint64_t cursor = link->service->events.next - 1;
        int r = try_to_attach(link);
        while (link->node && !link->channel.mux.established)
            if (cond_wait(&link->channel.changed, NEVER) < 0)
                return;
        if (!needs_node(link))
            break;
        channel_set_asleep(&link->channel, true);
        if (events_await_sandbox(link->service, row_id(link->row), &cursor,
                                 after(r > 0 ? SUSPENDED_POLL : pause)) == -ECANCELED)
            return;
    }
    cond_broadcast(&link->channel.to_send);
}

/* A server that is stopping says nothing more, since closing a stream would end its command. */
static void run(void *argument) {
    GuestLink *link = argument;
    Channel *channel = &link->channel;
    bool may_wait = true;
    while (link->references > 0) {
        if (needs_node(link) && link->locating.count == 0 && !link->service->is_stopping)
            fiber_spawn(&link->locating, locate, link);
        for (Buf *out = &channel->mux.out;
             link->node && !link->service->is_stopping && (mux_flush(&channel->mux), buf_len(out) > 0);
             buf_clear(out))
            tell(link, NULL, buf_str(out));
        if (may_wait)
            may_wait = cond_wait(&channel->to_send, NEVER) == 0;
        else
            cond_wait_shielded(&channel->to_send);
    }
    fiber_group_stop(&link->locating);
    if (link->node && !link->service->is_stopping)
        tell(link, json_pack("{sb}", "close", true), STR(""));
    if (link->node)
        detach(link);
    channel_free(channel);
    json_decref(link->row);
    free(link);
}

GuestLink *guest_link_new(Service *service, json_t *row) {
    GuestLink *link = NEW(GuestLink);
    *link = (GuestLink){1, service, json_incref(row), .relay = random_u64() >> 1};
    channel_init(&link->channel);
    fiber_spawn(&service->tasks, run, link);
    return link;
}

GuestLink *guest_link_ref(GuestLink *link) {
    link->references++;
    return link;
}

void guest_link_unref(GuestLink *link) {
    if (link && --link->references == 0)
        cond_broadcast(&link->channel.to_send);
}

Channel *guest_link_channel(GuestLink *link) {
    return &link->channel;
}

void guest_link_note_waking(GuestLink *link, json_t *row) {
    if (link->channel.stopped || link->stop_deadline)
        start_afresh(link, ERR_NOT_RUNNING, "");
    if (link->node || link->locating.count > 0)
        return;
    json_decref(link->row);
    link->row = json_incref(row);
    link->is_row_stale = false;
}
