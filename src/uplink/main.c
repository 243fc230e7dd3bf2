#include "uplink/main.h"

#include <unistd.h>

#include "async/socket.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/memfd.h"
#include "launcher/uids.h"
#include "protocol/startup.h"
#include "protocol/uplink.h"
#include "uplink/enrol.h"

#define CONNECTION_WAIT (2 * SEC) /* for a call, while no control server is connected */
#define RETRY_TIME (250 * MSEC)
#define RENEWAL_INTERVAL (1 * DAY)
#define RENEWAL_RETRY (1 * MINUTE)

enum {
    MAX_CLIENTS = 16,
    MAX_CALLS = 8192,
    MAX_ADDRESSES_TRIED = 16, /* before the URL is asked for others */
};

static struct {
    Identity identity;
    Peer *control;
    Cond connected;
    Error why_not_connected;
} uplink;

static int call_control(const char *name, PeerMessage *request, PeerMessage *reply, Error *err) {
    for (usec_t deadline = after(CONNECTION_WAIT); !peer_is_open(uplink.control);)
        if (cond_wait(&uplink.connected, deadline) < 0)
            return fail(err, ERR_UNAVAILABLE, "the node %s cannot reach a control server: %.500s",
                        uplink.identity.membership.name, uplink.why_not_connected.message);
    return peer_call(uplink.control, name, request, reply, NEVER, err);
}

static int renew_certificate(Error *err) {
    _buf_ Buf key = {};
    _peer_message_ PeerMessage request = {}, reply = {};
    public_key_append(&key, uplink.identity.own.key);
    request.body = json_pack("{ss}", "key", buf_cstr(&key));
    return call_control("uplink.certify", &request, &reply, err)
               ?: identity_set_certificate(&uplink.identity, reply.body, err);
}

/* It is also renewed at each start, so that a node which is seldom up for a day stays enrolled. */
static void keep_certificate_fresh(void *unused) {
    while (fiber_sleep(renew_certificate(NULL) < 0 ? RENEWAL_RETRY : RENEWAL_INTERVAL) == 0) {
    }
}

/* Starts anywhere in the list, so that the nodes spread over the control servers. */
static int connect_to_one(const json_t *addresses, Conn *ret, Error *err) {
    size_t count = json_array_size(addresses), first = (size_t)random_u64() % MAX(count, 1);
    int r = ERR_UNAVAILABLE;
    for (size_t i = 0; i < MIN(count, MAX_ADDRESSES_TRIED) && r < 0 && r != -ECANCELED; i++) {
        conn_close(ret);
        r = fleet_connect(uplink.identity.tls,
                          json_string_value(json_array_get(addresses, (first + i) % count)) ?: "",
                          CONTROL_TLS_NAME, ret, err);
    }
    return r;
}

static int connect_to_control(Conn *ret, Error *err) {
    json_auto_t *known = json_incref(json_object_get(uplink.identity.addresses, "controls")), *fleet = NULL;
    if (connect_to_one(known, ret, err) == 0)
        return 0;
    _cleanup_(X509_freep) X509 *ca = tls_parse_certificate(buf_str(&uplink.identity.ca));
    const Sha256 digest = public_key_digest(X509_get0_pubkey(ca));
    TRY(fleet_discover(uplink.identity.membership.url, str_from(digest.hex), &fleet, err));
    return connect_to_one(json_object_get(fleet, "controls"), ret, err);
}

static void stay_connected(void *unused) {
    static const PeerProtocol protocol = {};
    do {
        _conn_ Conn conn = CONN_CLOSED;
        Error why = {};
        if (connect_to_control(&conn, &why) < 0) {
            uplink.why_not_connected = why;
            continue;
        }
        uplink.control = peer_new(&conn, "the control server", &protocol, NULL);
        cond_broadcast(&uplink.connected);
        peer_wait_closed(uplink.control, NEVER);
        error_format(&uplink.why_not_connected, "its connection was lost");
        peer_free(TAKE(uplink.control));
    } while (fiber_sleep(RETRY_TIME / 2 + random_u64() % RETRY_TIME) == 0);
}

/* The addresses are stored before the server hears of the renewal, so a lease never begins without them. A
 * control server that cannot renew a lease may be cut off from the database, so the next attempt goes to
 * another. */
static int renew_lease(PeerMessage *request, PeerMessage *reply, Error *err) {
    json_object_set_new(request->body, "addresses",
                        json_string(json_text(uplink.identity.addresses, "digest")));
    json_object_set_new(request->body, "listen", json_string(uplink.identity.membership.listen));
    int r = call_control("server.renew", request, reply, err);
    if (r == ERR_UNAVAILABLE || r == -ECANCELED)
        peer_close(uplink.control);
    TRY(r);
    json_t *addresses = json_object_get(reply->body, "addresses");
    TRY(addresses ? identity_set_addresses(&uplink.identity, addresses, err) : 0);
    json_object_del(reply->body, "addresses");
    return 0;
}

static int give_identity(PeerMessage *reply) {
    key_pair_append(&reply->bytes, &uplink.identity.own);
    reply->body = json_pack("{ss}", "ca", buf_cstr(&uplink.identity.ca));
    return 0;
}

static int handle(void *prefix, const char *name, PeerMessage *request, PeerMessage *reply, Error *err) {
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return fail(err, -EACCES, "this process may not make that call");
    if (streq(name, "server.identity"))
        return give_identity(reply);
    return streq(name, "server.renew") ? renew_lease(request, reply, err)
                                       : call_control(name, request, reply, err);
}

static const char *prefix_for(int fd) {
    uid_t peer, first = geteuid() - UID_UPLINK;
    if (unix_peer_uid(fd, &peer) < 0)
        return NULL;
    return peer == first + UID_SERVER  ? "server."
           : peer == first + UID_VAULT ? "vault."
           : peer == first + UID_MOVER ? "mover."
                                       : NULL;
}

static void serve_process(void *unused, int fd) {
    static const PeerProtocol protocol = {handle, .max_handlers = MAX_CALLS};
    _conn_ Conn conn = {.fd = fd};
    const char *prefix = prefix_for(fd);
    _peer_ Peer *process =
        prefix ? peer_new(&conn, "a process of the node", &protocol, (void *)prefix) : NULL;
    if (process)
        peer_wait_closed(process, NEVER);
}

static int enrol_if_need_be(Error *err) {
    _cleanup_(mapping_free) Str token = {};
    TRY(memfd_map(STARTUP_FD_TOKEN, &token));
    TRY(identity_load(&uplink.identity, err));
    return identity_is_enrolled(&uplink.identity) ? 0 : uplink_enrol(&uplink.identity, token, err);
}

int uplink_main(Error *err) {
    _group_ FiberGroup background = {}, clients = {};
    TRY(enrol_if_need_be(err));
    error_format(&uplink.why_not_connected, "it has yet to connect");
    fiber_spawn(&background, stay_connected, NULL);
    fiber_spawn(&background, keep_certificate_fresh, NULL);
    startup_ready();
    return socket_serve(STARTUP_FD_LISTENER, &clients, MAX_CLIENTS, serve_process, NULL);
}
