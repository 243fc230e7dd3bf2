#include "control/uplinks/uplink.h"

#include <sys/socket.h>

#define STRANGER_TIMEOUT (10 * SEC)

enum {
    MAX_UPLINKS = 8, /* of one node, as are the next three */
    MAX_CALLS = 8192,
    MAX_CALLS_SERVED = 8,
    MAX_BYTES_UNDER_WAY = 256 * MIB,

    MAX_ENROLMENT = 16 * KIB,
    MAX_STRANGERS = 256, /* connections at once */
};

static int handle_stranger(void *uplink, const char *name, PeerMessage *request, PeerMessage *reply,
                           Error *err) {
    return streq(name, "enrol") ? uplink_enrol_node(uplink, request, reply, err) : -EACCES;
}

static void serve_stranger(Uplink *uplink, const PeerProtocol *protocol, Conn *conn) {
    static size_t count;
    if (count >= MAX_STRANGERS)
        return;
    count++;
    _peer_ Peer *peer = peer_new(conn, "a machine outside the fleet", protocol, uplink);
    peer_wait_closed(peer, after(STRANGER_TIMEOUT));
    count--;
}

static FleetNode *find_member(const Uplink *uplink) {
    ARRAY_FOR_EACH(node, &uplink->service->nodes.list)
        if (streq((*node)->name, uplink->identity.node) && streq((*node)->key.hex, uplink->identity.key.hex))
            return fleet_node_ref(*node);
    return NULL;
}

/* A node that has been removed learns that from its next renewal, and then deletes its sandboxes. */
static int handle_removed(void *uplink, const char *name, PeerMessage *request, PeerMessage *reply,
                          Error *err) {
    reply->body = json_pack("{sb, s{}}", "is_removed", true, "sandboxes");
    return streq(name, "server.renew")
               ? 0
               : fail(err, ERR_UNAUTHENTICATED, "this node has been removed from its fleet");
}

/* So that one node cannot take all the connections to the database. A call that waits for other nodes takes
 * no turn. */
static Lock *take_turn(FleetNode *node, const char *name) {
    if (streq(name, "server.renew"))
        return lock_hold(&node->renewing);
    if (streq(name, "server.leave"))
        return lock_hold(&node->leaving);
    return streq(name, "server.reclaim_budget") || streq(name, "vault.value")
               ? NULL
               : lock_hold_shared(&node->reporting, MAX_CALLS_SERVED);
}

static int dispatch(Uplink *uplink, const char *name, PeerMessage *request, PeerMessage *reply, Error *err) {
    _locked_ Lock *turn = take_turn(uplink->node, name);
    TRY(fiber_maybe_yield()); /* its caller may have given up meanwhile */
    if (streq(name, "uplink.certify"))
        return uplink_certify_node(uplink, request, reply, err);
    if (streq(name, "server.leave"))
        return uplink_remove_node(uplink, request, reply, err);
    FOR_EACH(table, ((const PeerMethod *[]){sandbox_report_methods, object_methods, secret_methods,
                                            renewal_methods}))
        for (const PeerMethod *method = *table; method->name; method++)
            if (streq(method->name, name))
                return method->handle(uplink, request, reply, err);
    return peer_no_such_call(name, err);
}

static int handle_node(void *context, const char *name, PeerMessage *request, PeerMessage *reply,
                       Error *err) {
    Uplink *uplink = context;
    FleetNode *node = uplink->node;
    size_t size = buf_len(&request->bytes) + json_dumpb(request->body, NULL, 0, JSON_COMPACT);
    if (node->is_removed)
        return handle_removed(uplink, name, request, reply, err);
    if (node->bytes_under_way > MAX_BYTES_UNDER_WAY &&
        (!streq(name, "server.renew") || node->renewing.holders > 0))
        return fail(err, ERR_UNAVAILABLE,
                    "the control server has too much of this node's in hand; try again");
    node->bytes_under_way += size;
    int r = dispatch(uplink, name, request, reply, err);
    node->bytes_under_way -= size;
    return r;
}

static void serve_member(Uplink *uplink, Conn *conn) {
    static const PeerProtocol protocol = {handle_node, .max_handlers = MAX_CALLS};
    FleetNode *node = uplink->node;
    if (node->n_uplinks >= MAX_UPLINKS)
        return;
    node->n_uplinks++;
    _peer_ Peer *peer = peer_new(conn, "the node", &protocol, uplink);
    while (!node->is_removed && peer_wait_closed(peer, after(STRANGER_TIMEOUT)) == -ETIMEDOUT) {
    }
    node->n_uplinks--;
}

/* Only the database can say that a certificate's holder is no longer a node. */
static void serve_node(Uplink *uplink, Conn *conn) {
    static const PeerProtocol removed = {handle_removed, .max_handlers = 4, .max_frame = 1 * MIB};
    uplink->node = find_member(uplink);
    if (!uplink->node && nodes_refresh(uplink->service, NULL) < 0)
        return;
    uplink->node = uplink->node ?: find_member(uplink);
    if (uplink->node)
        serve_member(uplink, conn);
    else
        serve_stranger(uplink, &removed, conn);
}

void uplink_serve(Service *service, Conn *conn) {
    static const PeerProtocol enrolment = {handle_stranger, .max_handlers = 1, .max_frame = MAX_ENROLMENT};
    Uplink uplink = {service, fleet_peer_identity(conn)};
    struct sockaddr_storage source;
    if (getpeername(conn->fd, (struct sockaddr *)&source, &(socklen_t){sizeof(source)}) < 0 ||
        address_from_socket((struct sockaddr *)&source, &uplink.source) < 0)
        return;
    if (*uplink.identity.node)
        serve_node(&uplink, conn);
    else
        serve_stranger(&uplink, &enrolment, conn);
    fleet_node_unref(uplink.node);
}
