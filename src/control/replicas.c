#include "control/replicas.h"

#include "base/log.h"
#include "control/control.h"
#include "service/fleet.h"
#include "control/nodes.h"

#define HEARTBEAT_INTERVAL (1 * SEC)
#define CALL_TIMEOUT (5 * SEC)

enum {
    MAX_CALLS = 16
};

static int beat(Service *service, Error *err) {
    return QUERY(service, NULL, err,
                 "INSERT INTO replicas VALUES ($1, $2, texts($3), now_usec()) "
                 "ON CONFLICT (id) DO UPDATE SET seen = excluded.seen, address = excluded.address",
                 "[I, s, o]", as_integer(service->replica), service->config->advertise,
                 json_from_strv(&service->closed_addresses));
}

int replicas_join(Service *service, Error *err) {
    TRY(QUERY(service, NULL, err, "UPDATE replicas SET address = '' WHERE address = $1", "[s]",
              service->config->advertise));
    TRY(beat(service, err));
    service->in_touch_since = clock_now();
    return nodes_refresh(service, err);
}

static void keep_beating(void *argument) {
    Service *service = argument;
    while (fiber_sleep(HEARTBEAT_INTERVAL) == 0) {
        Error err = {};
        int r = beat(service, &err) ?: nodes_refresh(service, &err);
        if (r != -ECANCELED && (r < 0) != (service->in_touch_since == NEVER))
            log_line("%s", r < 0 ? error_message(r, &err) : "the fleet's database is back");
        service->in_touch_since = r < 0 ? NEVER : MIN(service->in_touch_since, clock_now());
    }
}

void replicas_start_heartbeat(Service *service) {
    fiber_spawn(&service->tasks, keep_beating, service);
}

void replicas_leave(Service *service) {
    if (service->in_touch_since != NEVER)
        QUERY(service, NULL, NULL, "UPDATE replicas SET address = '' WHERE id = $1", "[I]",
              as_integer(service->replica));
}

static int connect_to(const Service *service, const char *address, Conn *ret, Error *err) {
    return fleet_connect(service->tls, address, CONTROL_TLS_NAME, ret, err);
}

static int end_key_at(const Service *service, const char *address, const char *id, Error *err) {
    static const PeerProtocol protocol = {};
    _conn_ Conn conn = CONN_CLOSED;
    TRY(connect_to(service, address, &conn, err));
    _peer_ Peer *replica = peer_new(&conn, "it", &protocol, NULL);
    return peer_call(replica, "end_key", &(PeerMessage){json_pack("{ss}", "id", id)}, NULL, CALL_TIMEOUT,
                     err);
}

int replicas_end_key(Service *service, const char *id, Error *err) {
    json_auto_t *others = NULL;
    _buf_ Buf unconfirmed = {};
    TRY(QUERY(service, &others, err,
              "SELECT address FROM replicas WHERE id <> $1 AND address <> '' AND seen > now_usec() - $2",
              "[I, I]", as_integer(service->replica), as_integer(REPLICA_TIMEOUT)));
    for (size_t i = 0; i < json_array_size(others); i++) {
        const char *address = json_text(json_array_get(others, i), "address");
        if (end_key_at(service, address, id, NULL) < 0)
            buf_printf(&unconfirmed, "%s%s", buf_len(&unconfirmed) ? ", " : "", address);
    }
    if (buf_len(&unconfirmed) == 0)
        return 0;
    return fail(err, ERR_UNAVAILABLE,
                "the key is removed, but the control server at %.400s has yet to confirm that it has closed "
                "the key's "
                "connections; stop that server if it is still running",
                buf_cstr(&unconfirmed));
}

static int handle(void *context, const char *name, PeerMessage *request, PeerMessage *reply, Error *err) {
    const Service *service = context;
    if (!streq(name, "end_key"))
        return peer_no_such_call(name, err);
    service->key_ended(service->key_ended_context, json_text(request->body, "id"));
    return 0;
}

void replicas_serve(Service *service, Conn *conn) {
    static const PeerProtocol protocol = {handle, .max_handlers = MAX_CALLS};
    _peer_ Peer *replica = peer_new(conn, "the other control server", &protocol, service);
    peer_wait_closed(replica, NEVER);
}

int service_pin(Service *service, const char *key, usec_t ttl, Error *err) {
    return QUERY(service, NULL, err,
                 "INSERT INTO pins VALUES ($1, $2, now_usec() + $3) "
                 "ON CONFLICT (key) DO UPDATE SET replica = excluded.replica, expires = excluded.expires",
                 "[s, I, I]", sha256(str_from(key)).hex, as_integer(service->replica), as_integer(ttl));
}

/* What a replica that cannot be reached had is gone, as it would be after a restart. */
int service_connect_to_pin(Service *service, const char *key, Conn *ret, Error *err) {
    json_auto_t *row = NULL;
    if (!TRY(QUERY_ROW(service, &row, err,
                       "SELECT address FROM pins JOIN replicas r ON r.id = replica "
                       "WHERE key = $1 AND replica <> $2 AND address <> '' AND expires > now_usec()",
                       "[s, I]", sha256(str_from(key)).hex, as_integer(service->replica))))
        return 0;
    int r = connect_to(service, json_text(row, "address"), ret, NULL);
    return r == -ECANCELED ? r : r == 0;
}
