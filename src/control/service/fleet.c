/* The calls of service/fleet.h about nodes and connections. */
#include "service/fleet.h"

#include "control/control.h"
#include "control/events.h"
#include "control/replicas.h"
#include "control/uplinks/uplink.h"

#define FIRST_BYTE_TIMEOUT (10 * SEC)

/* A node renews eight times in a lease, so one that has missed two renewals is "late". */
static const char *state_of(const Service *service, const json_t *row) {
    return json_u64(row, "renewed") == 0                                ? "joining"
           : json_flag(row, "is_lost")                                  ? "lost"
           : json_u64(row, "silence") > service->config->node_lease / 3 ? "late"
           : !json_flag(row, "is_draining")                             ? "ready"
           : json_u64(row, "sandboxes") > 0                             ? "draining"
                                                                        : "drained";
}

static json_t *describe(const Service *service, const json_t *row) {
    const json_t *report = json_object_get(row, "report"), *room = json_object_get(report, "room");
    json_t *description =
        json_pack("{ss, ss, ss, sI, ss?}", "name", json_text(row, "name"), "state", state_of(service, row),
                  "address", json_text(row, "address"), "sandboxes", as_integer(json_u64(row, "sandboxes")),
                  "renewed", json_u64(row, "renewed") ? timestamp_of(json_u64(row, "renewed")).text : NULL);
    FOR_EACH(key, ((const char *[]){"vmm", "isolation", "version"}))
        json_object_set_new(description, *key, json_string(json_text(report, *key)));
    json_object_update_new(description,
                           json_pack("{sI, sI, sI, sI}", "memory",
                                     as_integer(json_u64(json_object_get(room, "capacity"), "memory")),
                                     "promised_memory", as_integer(json_u64(row, "promised_memory")),
                                     "available_memory", as_integer(json_u64(room, "available_memory")),
                                     "free_disk", as_integer(json_u64(room, "free_disk"))));
    return description;
}

int service_list_nodes(const Caller *caller, json_t **descriptions, Error *err) {
    json_auto_t *rows = NULL;
    TRY(caller_require(caller, MAY_OPERATE, NULL, err));
    TRY(QUERY(caller->service, &rows, err,
              "SELECT name, address, report, renewed, is_draining, fenced_by < now_usec() AS is_lost, "
              "now_usec() - renewed AS silence, used.* "
              "FROM nodes n, LATERAL (SELECT count(*) AS sandboxes, sum(memory * has_vmm::int)::bigint AS "
              "promised_memory "
              "FROM sandboxes WHERE node = n.id) used ORDER BY name",
              "[]"));
    *descriptions = json_array();
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_array_append_new(*descriptions, describe(caller->service, json_array_get(rows, i)));
    return 0;
}

/* The part of its scarcest resource that a node has given away. */
static double load_of(const json_t *room) {
    const json_t *capacity = json_object_get(room, "capacity"), *promised = json_object_get(room, "promised");
    double load =
        1 - (double)json_u64(room, "available_memory") / (double)MAX(json_u64(room, "total_memory"), 1);
    FOR_EACH(name, resource_names)
        if (json_object_get(capacity, *name))
            load = MAX(load, (double)json_u64(promised, *name) / (double)MAX(json_u64(capacity, *name), 1));
    return MIN(MAX(load, 0), 1);
}

/* What is on a draining node counts, since another has to take it. Sandboxes that wait for room count as a
 * whole node, as no part of one is enough for them. */
int service_measure_fleet(const Caller *caller, json_t **ret, Error *err) {
    json_auto_t *row = NULL;
    double in_use = 0;
    size_t ready = 0;
    TRY(caller_require(caller, MAY_OPERATE, NULL, err));
    TRY(QUERY_ROW(
        caller->service, &row, err,
        "SELECT (SELECT count(*) FROM sandboxes WHERE is_moving AND node IS NULL) AS waiting_sandboxes, "
        "(SELECT count(*) FROM sandboxes WHERE lost_on IS NOT NULL) + (SELECT count(*) FROM located WHERE "
        "node IN (SELECT id FROM nodes WHERE fenced_by < start_usec()) AND lost_with IS NOT NULL) AS "
        "lost_sandboxes",
        "[]"));
    ARRAY_FOR_EACH(node, &caller->service->nodes.list) {
        const json_t *room = json_object_get((*node)->report, "room");
        ready += node_is_ready(*node);
        if (room && !(*node)->is_lost &&
            (!(*node)->is_draining || json_u64(json_object_get(room, "promised"), "sandboxes") > 0))
            in_use += load_of(room);
    }
    in_use += json_u64(row, "waiting_sandboxes") > 0;
    json_object_update_new(
        row, json_pack("{sf, sf}", "nodes_in_use", in_use, "load", in_use / (double)MAX(ready, 1)));
    *ret = TAKE(row);
    return 0;
}

void service_leave_fleet(Service *service) {
}

int service_issue_join_token(const Caller *caller, usec_t ttl, json_t **ret, Error *err) {
    const RandomHex secret = random_hex(24);
    json_auto_t *row = NULL;
    TRY(caller_require(caller, MAY_OPERATE, NULL, err));
    TRY(QUERY_ROW(caller->service, &row, err,
                  "INSERT INTO join_tokens VALUES ($1, now_usec() + $2) RETURNING expires", "[s, I]",
                  sha256(str_from(secret.text)).hex, as_integer(ttl)));
    *ret = json_pack("{so, ss}", "token",
                     json_sprintf(JOIN_TOKEN_PREFIX "%s.%s", secret.text, caller->service->ca_digest.hex),
                     "expires", timestamp_of(json_u64(row, "expires")).text);
    return 0;
}

int service_undrain_node(const Caller *caller, const char *name, Error *err) {
    TRY(caller_require(caller, MAY_OPERATE, NULL, err));
    if (!TRY(QUERY_ROW(caller->service, NULL, err,
                       "UPDATE nodes SET is_draining = key = '' WHERE name = $1 RETURNING id", "[s]", name)))
        return no_such_node(name, err);
    return nodes_refresh(caller->service, err);
}

/* With no key in its row, no replica answers the node, so its lease runs out. It may have a join token, so
 * all are revoked. */
static int shut_out(Service *service, const char *name, Error *err) {
    json_auto_t *row = NULL;
    TRY(QUERY_ROW(
        service, &row, err,
        "WITH shut AS (UPDATE nodes SET key = '', is_draining = true WHERE name = $1 RETURNING fenced_by), "
        "revoked AS (DELETE FROM join_tokens WHERE EXISTS (TABLE shut)) SELECT fenced_by - now_usec() AS "
        "left FROM shut",
        "[s]", name));
    return nodes_refresh(service, err) ?: fiber_sleep(json_u64(row, "left") + 10 * MSEC);
}

int service_remove_node(const Caller *caller, const char *name, bool force, Error *err) {
    json_auto_t *row = NULL;
    TRY(caller_require(caller, MAY_OPERATE, NULL, err));
    TRY(force ? shut_out(caller->service, name, err) : 0);
    TRY(QUERY_ROW(caller->service, &row, err, "SELECT remove_node($1) AS remaining", "[s]", name));
    events_publish_soon(caller->service);
    if (!json_object_get(row, "remaining"))
        return no_such_node(name, err);
    if (json_u64(row, "remaining") > 0)
        return fail(
            err, -EEXIST,
            "the node %s still has sandboxes; run `airlock node drain %s`, or give them up with --force",
            name, name);
    return nodes_refresh(caller->service, err);
}

int service_describe_fleet(Service *service, const char *ca_digest, json_t **ret, Error *err) {
    if (!streq(ca_digest, service->ca_digest.hex))
        return fail(err, -ENOENT,
                    "this is not the fleet that the join token is for; check the URL and the token");
    *ret = json_pack("{ss, sO}", "pem", buf_cstr(&service->ca), "controls",
                     json_object_get(service->nodes.addresses, "controls"));
    return 0;
}

/* From another replica, HTTP begins with a letter, and a frame with the highest byte of its length. */
int service_identify(Service *service, Conn *conn) {
    if (!TRY(fleet_is_calling(conn)))
        return FROM_CLIENT;
    TRY(fleet_accept(&service->tls, conn));
    if (!fleet_peer_identity(conn).is_control)
        return FROM_MACHINE;
    TRY(conn_fill(conn, after(FIRST_BYTE_TIMEOUT)) ?: -ECONNRESET);
    return is_alnum(*buf_str(&conn->in).ptr) ? FROM_REPLICA : FROM_MACHINE;
}

void service_serve_machine(Service *service, Conn *conn) {
    if (fleet_peer_identity(conn).is_control)
        replicas_serve(service, conn);
    else
        uplink_serve(service, conn);
}
