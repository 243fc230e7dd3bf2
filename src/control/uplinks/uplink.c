#include "control/uplinks/uplink.h"

#include <sys/socket.h>

#define ENROLMENT_TIMEOUT (10 * SEC)

enum {
    MAX_CALLS = 8192,
    MAX_ENROLMENT = 16 * KIB,
    MAX_ENROLLING = 256, /* connections at once */
};

static int handle_stranger(void *uplink, const char *name, PeerMessage *request, PeerMessage *reply,
                           Error *err) {
    return streq(name, "enrol") ? uplink_enrol_node(uplink, request, reply, err) : -EACCES;
}

static void serve_stranger(Uplink *uplink, Conn *conn) {
    static const PeerProtocol protocol = {handle_stranger, .max_handlers = 1, .max_frame = MAX_ENROLMENT};
    static size_t count;
    if (count >= MAX_ENROLLING)
        return;
    count++;
    _peer_ Peer *peer = peer_new(conn, "a machine that is joining", &protocol, uplink);
    peer_wait_closed(peer, after(ENROLMENT_TIMEOUT));
    count--;
}

static FleetNode *find_member(const Uplink *uplink) {
    ARRAY_FOR_EACH(node, &uplink->service->nodes.list)
        if (streq((*node)->name, uplink->identity.node) && streq((*node)->key.hex, uplink->identity.key.hex))
            return *node;
    return NULL;
}

/* Returns whether the certificate's holder is still a node. Only the database can say that it is not. */
static int check_member(Uplink *uplink, Error *err) {
    if (!uplink->node && !find_member(uplink))
        TRY(nodes_refresh(uplink->service, err));
    FleetNode *found = uplink->node ? NULL : find_member(uplink);
    uplink->node = found ? fleet_node_ref(found) : uplink->node;
    return uplink->node && !uplink->node->is_removed;
}

static int handle_node(void *uplink, const char *name, PeerMessage *request, PeerMessage *reply, Error *err) {
    if (!TRY(check_member(uplink, err))) {
        reply->body = json_pack("{sb, s{}}", "is_removed", true, "sandboxes");
        return streq(name, "server.renew")
                   ? 0
                   : fail(err, ERR_UNAUTHENTICATED, "this node has been removed from its fleet");
    }
    if (streq(name, "uplink.certify"))
        return uplink_certify_node(uplink, request, reply, err);
    FOR_EACH(table, ((const PeerMethod *[]){sandbox_report_methods, object_methods, secret_methods,
                                            renewal_methods}))
        for (const PeerMethod *method = *table; method->name; method++)
            if (streq(method->name, name))
                return method->handle(uplink, request, reply, err);
    return peer_no_such_call(name, err);
}

static void serve_node(Uplink *uplink, Conn *conn) {
    static const PeerProtocol protocol = {handle_node, .max_handlers = MAX_CALLS};
    _peer_ Peer *peer = peer_new(conn, "the node", &protocol, uplink);
    peer_wait_closed(peer, NEVER);
}

void uplink_serve(Service *service, Conn *conn) {
    Uplink uplink = {service, fleet_peer_identity(conn)};
    struct sockaddr_storage source;
    if (getpeername(conn->fd, (struct sockaddr *)&source, &(socklen_t){sizeof(source)}) < 0 ||
        address_from_socket((struct sockaddr *)&source, &uplink.source) < 0)
        return;
    if (*uplink.identity.node)
        serve_node(&uplink, conn);
    else
        serve_stranger(&uplink, conn);
    fleet_node_unref(uplink.node);
}
