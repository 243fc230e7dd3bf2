#include "protocol/uplink.h"

#include <fcntl.h>

#include "async/socket.h"
#include "base/home.h"

static Peer *uplink;

int uplink_call(const char *name, PeerMessage *request, PeerMessage *reply, usec_t timeout, Error *err) {
    static const PeerProtocol protocol = {};
    _peer_ Peer *dead = NULL;
    if (!peer_is_open(uplink)) {
        Conn conn = {.fd = unix_connect(AT_FDCWD, HOME_UPLINK_SOCKET)};
        dead = uplink;
        uplink = conn.fd < 0 ? NULL : peer_new(&conn, "the fleet's control server", &protocol, NULL);
    }
    if (uplink)
        return peer_call(uplink, name, request, reply, timeout, err);
    peer_message_free(request);
    return fail(err, ERR_UNAVAILABLE, "the node's uplink is not running; try again in a moment");
}

int uplink_ask(const char *name, json_t *body, json_t **ret, Error *err) {
    _peer_message_ PeerMessage reply = {};
    TRY(uplink_call(name, &(PeerMessage){body}, &reply, UPLINK_TIMEOUT, err));
    if (ret)
        *ret = TAKE(reply.body);
    return 0;
}

void uplink_disconnect(void) {
    peer_free(TAKE(uplink));
}
