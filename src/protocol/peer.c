#include "protocol/peer.h"

#include <sys/socket.h>

#include "base/alloc.h"
#include "protocol/rpc.h"

enum {
    FRAME_HEADER = 8,
    MAX_QUEUED = 4 * MIB,             /* calls wait while more than this is unsent */
    MAX_BACKLOG = 4 * PEER_MAX_BYTES, /* a peer that leaves this much unread is dropped */
};

typedef struct Outgoing {
    json_int_t id;
    PeerMessage reply; /* whose body is still the envelope */
    Cond answered;
    LIST_ENTRY(Outgoing) link;
} Outgoing;

typedef struct Incoming {
    Peer *peer;
    json_t *envelope;
    PeerMessage request;
    FiberGroup fiber;
    LIST_ENTRY(Incoming) link;
} Incoming;

struct Peer {
    Conn conn;
    char name[96];
    const PeerProtocol *protocol;
    void *context;
    bool is_open;
    Buf unsent;
    json_int_t last_id;
    LIST_HEAD(, Outgoing) calls;
    LIST_HEAD(, Incoming) handlers;
    FiberGroup io, handler_owners;
    Cond queued, drained, closed;
};

void peer_message_free(PeerMessage *message) {
    json_decref(TAKE(message->body));
    buf_free(&message->bytes);
}

static json_int_t id_of(const json_t *envelope) {
    return json_integer_value(json_object_get(envelope, "id"));
}

static json_t *body_of(const json_t *envelope) {
    json_t *body = json_object_get(envelope, "body");
    return json_is_object(body) ? json_incref(body) : json_object();
}

bool peer_is_open(const Peer *peer) {
    return peer && peer->is_open;
}

void peer_close(Peer *peer) {
    if (!peer_is_open(peer))
        return;
    peer->is_open = false;
    shutdown(peer->conn.fd, SHUT_RDWR);
    Outgoing *call;
    LIST_FOREACH(call, &peer->calls, link)
        cond_broadcast(&call->answered);
    cond_broadcast(&peer->drained);
    cond_broadcast(&peer->closed);
}

/* Consumes `envelope`. */
static int queue_frame(Peer *peer, json_t *envelope, Str bytes) {
    _buf_ Buf text = {};
    json_append(&text, envelope);
    json_decref(envelope);
    if (buf_len(&text) > PEER_MAX_JSON || bytes.len > PEER_MAX_BYTES)
        return -EMSGSIZE;
    if (buf_len(&peer->unsent) > MAX_BACKLOG)
        peer_close(peer);
    if (!peer->is_open)
        return -ENOTCONN;
    buf_put_uint(&peer->unsent, buf_len(&text), 4);
    buf_put_uint(&peer->unsent, bytes.len, 4);
    buf_append(&peer->unsent, buf_str(&text));
    buf_append(&peer->unsent, bytes);
    cond_broadcast(&peer->queued);
    return 0;
}

static int write_queued(Peer *peer) {
    for (;;) {
        while (buf_len(&peer->unsent) == 0)
            TRY(cond_wait(&peer->queued, NEVER));
        _buf_ Buf batch = peer->unsent;
        peer->unsent = (Buf){};
        cond_broadcast(&peer->drained);
        TRY(conn_write(&peer->conn, buf_str(&batch), NEVER));
    }
}

static void run_writer(void *peer) {
    write_queued(peer);
    peer_close(peer);
}

static void send_failure(Peer *peer, json_int_t id, int result, const Error *err) {
    json_t *envelope = rpc_failure_to_json(result, err);
    json_object_set_new(envelope, "id", json_integer(id));
    queue_frame(peer, envelope, STR(""));
}

static void run_handler(void *argument) {
    Incoming *incoming = argument;
    Peer *peer = incoming->peer;
    const char *name = json_text(incoming->envelope, "call");
    json_int_t id = id_of(incoming->envelope);
    _peer_message_ PeerMessage reply = {};
    Error err = {};
    int r = peer->protocol->handle
                ? peer->protocol->handle(peer->context, name, &incoming->request, &reply, &err)
                : peer_no_such_call(name, &err);
    if (r >= 0 && queue_frame(peer, json_pack("{sI, sO*}", "id", id, "body", reply.body),
                              buf_str(&reply.bytes)) == -EMSGSIZE)
        r = fail(&err, ERR_LIMIT_REACHED, "the answer to %.50s is too large to send between machines", name);
    if (r < 0)
        send_failure(peer, id, r, &err);
}

/* The handler has a group of its own, so that it can be cancelled alone. */
static void own_handler(void *argument) {
    _free_ Incoming *incoming = argument;
    fiber_group_wait_below(&incoming->fiber, 1, NEVER);
    fiber_group_stop(&incoming->fiber);
    LIST_REMOVE(incoming, link);
    json_decref(incoming->envelope);
    peer_message_free(&incoming->request);
}

/* Reading never waits for a handler, since that handler may itself be waiting for an answer. */
static void start_handler(Peer *peer, json_t *envelope, Str bytes) {
    if (peer->handler_owners.count >= MAX(peer->protocol->max_handlers, 1)) {
        send_failure(peer, id_of(envelope), ERR_UNAVAILABLE,
                     &(Error){"a machine of the fleet has too many requests under way; try again"});
        return;
    }
    Incoming *incoming = NEW(Incoming);
    *incoming = (Incoming){peer, json_incref(envelope), {body_of(envelope)}};
    buf_append(&incoming->request.bytes, bytes);
    LIST_INSERT_HEAD(&peer->handlers, incoming, link);
    fiber_spawn(&incoming->fiber, run_handler, incoming);
    fiber_spawn(&peer->handler_owners, own_handler, incoming);
}

static void cancel_handler(const Peer *peer, json_int_t id) {
    Incoming *incoming;
    LIST_FOREACH(incoming, &peer->handlers, link)
        if (id_of(incoming->envelope) == id)
            fiber_group_cancel(&incoming->fiber);
}

static void deliver_reply(const Peer *peer, json_t *envelope, Str bytes) {
    json_int_t id = id_of(envelope);
    Outgoing *call;
    LIST_FOREACH(call, &peer->calls, link) {
        if (call->id == id && !call->reply.body) {
            call->reply.body = json_incref(envelope);
            buf_append(&call->reply.bytes, bytes);
            cond_broadcast(&call->answered);
            return;
        }
    }
}

static void take_frame(Peer *peer, json_t *envelope, Str bytes) {
    if (json_object_get(envelope, "call"))
        start_handler(peer, envelope, bytes);
    else if (json_object_get(envelope, "cancel"))
        cancel_handler(peer, id_of(envelope));
    else if (!json_object_get(envelope, "note"))
        deliver_reply(peer, envelope, bytes);
    else if (peer->protocol->take_note)
        peer->protocol->take_note(peer->context, json_text(envelope, "note"),
                                  json_object_get(envelope, "body"), bytes);
}

int peer_frame_parse(Str input, size_t max_frame, json_t **envelope, Str *bytes) {
    Reader reader = {.rest = input};
    size_t text_length = read_u32(&reader), length = read_u32(&reader);
    if (text_length > PEER_MAX_JSON || length > PEER_MAX_BYTES ||
        (max_frame && text_length + length > max_frame))
        return -EMSGSIZE;
    Str text = read_bytes(&reader, text_length), attached = read_bytes(&reader, length);
    if (reader.failed)
        return 0;
    if (json_parse_object(text, envelope, NULL) < 0)
        return -EBADMSG;
    *bytes = attached;
    return (int)(FRAME_HEADER + text_length + length);
}

static int read_frames(Peer *peer) {
    Buf *input = &peer->conn.in;
    while (peer->is_open) {
        json_auto_t *envelope = NULL;
        Str bytes;
        int length = TRY(peer_frame_parse(buf_str(input), peer->protocol->max_frame, &envelope, &bytes));
        if (length == 0 && TRY(conn_fill(&peer->conn, NEVER)) == 0)
            break;
        if (length > 0)
            take_frame(peer, envelope, bytes);
        buf_consume(input, (size_t)length);
        TRY(fiber_maybe_yield());
    }
    return 0;
}

static void run_reader(void *peer) {
    read_frames(peer);
    peer_close(peer);
}

Peer *peer_new(Conn *conn, const char *name, const PeerProtocol *protocol, void *context) {
    Peer *peer = NEW(Peer);
    *peer = (Peer){.conn = *conn, .protocol = protocol, .context = context, .is_open = true};
    *conn = CONN_CLOSED;
    STR_COPY(peer->name, str_from(name));
    conn_expect_traffic(&peer->conn);
    fiber_spawn(&peer->io, run_reader, peer);
    fiber_spawn(&peer->io, run_writer, peer);
    return peer;
}

static int exchange(Peer *peer, const char *name, const PeerMessage *request, Outgoing *call,
                    usec_t deadline) {
    while (peer->is_open && buf_len(&peer->unsent) > MAX_QUEUED)
        TRY(cond_wait(&peer->drained, deadline));
    TRY(queue_frame(peer, json_pack("{sI, ss, sO*}", "id", call->id, "call", name, "body", request->body),
                    buf_str(&request->bytes)));
    int r = 0;
    while (!call->reply.body && r == 0)
        r = peer->is_open ? cond_wait(&call->answered, deadline) : -ENOTCONN;
    if (r < 0)
        queue_frame(peer, json_pack("{sI, sb}", "id", call->id, "cancel", true), STR(""));
    return r;
}

int peer_call(Peer *peer, const char *name, PeerMessage *request, PeerMessage *reply, usec_t timeout,
              Error *err) {
    Outgoing call = {.id = ++peer->last_id};
    LIST_INSERT_HEAD(&peer->calls, &call, link);
    int r = exchange(peer, name, request, &call, after(timeout));
    LIST_REMOVE(&call, link);
    peer_message_free(request);
    if (!peer->is_open)
        cond_broadcast(&peer->closed);

    _peer_message_ PeerMessage answer = call.reply;
    if (r == -ECANCELED)
        return fail(err, r, "the request was cancelled");
    if (r == -EMSGSIZE)
        return fail(err, ERR_LIMIT_REACHED, "the request is too large to send to %s", peer->name);
    if (r < 0)
        return fail(err, ERR_UNAVAILABLE, "%s %s; try again in a moment", peer->name,
                    r == -ETIMEDOUT ? "did not answer in time" : "hung up before it answered");
    if (json_object_get(answer.body, "errno")) {
        r = rpc_failure_from_json(answer.body, err);
        return r == -ECANCELED
                   ? fail(err, ERR_UNAVAILABLE, "%s is stopping; try again in a moment", peer->name)
                   : r;
    }
    if (reply) {
        peer_message_free(reply);
        *reply = (PeerMessage){body_of(answer.body), answer.bytes};
        answer.bytes = (Buf){};
    }
    return 0;
}

void peer_note(Peer *peer, const char *name, json_t *body, Str bytes) {
    queue_frame(peer, json_pack("{ss, so}", "note", name, "body", body), bytes);
}

int peer_wait_closed(Peer *peer, usec_t deadline) {
    while (peer->is_open)
        TRY(cond_wait(&peer->closed, deadline));
    return 0;
}

void peer_free(Peer *peer) {
    if (!peer)
        return;
    peer_close(peer);
    fiber_group_stop(&peer->io);
    fiber_group_stop(&peer->handler_owners);
    while (!LIST_EMPTY(&peer->calls))
        cond_wait_shielded(&peer->closed);
    conn_close(&peer->conn);
    buf_free(&peer->unsent);
    free(peer);
}

int peer_no_such_call(const char *name, Error *err) {
    return fail(err, -EOPNOTSUPP, "a machine of the fleet does not know the call \"%.50s\"; upgrade it",
                name);
}

int peer_dispatch(const PeerMethod *methods, void *context, const char *name, PeerMessage *request,
                  PeerMessage *reply, Error *err) {
    for (const PeerMethod *method = methods; method->name; method++)
        if (streq(method->name, name))
            return method->handle(context, request, reply, err);
    return peer_no_such_call(name, err);
}
