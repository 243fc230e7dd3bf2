#include "control/nodes.h"

#include "control/control.h"

#define AVOIDANCE (3 * SEC)
#define COMMIT_SLACK                                                                      \
    (2 * SEC) /* a report that is committed later than that is missed, until the next one \
               */

FleetNode *fleet_node_ref(FleetNode *node) {
    node->references++;
    return node;
}

void fleet_node_unref(FleetNode *node) {
    if (!node || --node->references > 0)
        return;
    json_decref(node->report);
    free(node);
}

static int compare_id(const void *id, const void *item) {
    uint64_t wanted = *(const uint64_t *)id, found = (*(FleetNode *const *)item)->id;
    return (wanted > found) - (wanted < found);
}

static FleetNode *find(const Nodes *nodes, uint64_t id) {
    FleetNode **found = nodes->list.count == 0
                            ? NULL
                            : (FleetNode **)bsearch(&id, (const void *)nodes->list.items, nodes->list.count,
                                                    sizeof(FleetNode *), compare_id);
    return found ? *found : NULL;
}

static FleetNode *node_new(Service *service, const json_t *row) {
    FleetNode *node = NEW(FleetNode);
    *node = (FleetNode){1, service, json_u64(row, "id")};
    STR_COPY(node->name, str_from(json_text(row, "name")));
    return node;
}

static void node_update(FleetNode *node, const json_t *row) {
    STR_COPY(node->key.hex, str_from(json_text(row, "key")));
    node->is_removed = !*node->key.hex;
    node->is_draining = json_flag(row, "is_draining");
    node->is_lost = json_flag(row, "is_lost");
    STR_COPY(node->address, str_from(json_text(row, "address")));
    if (json_object_get(row, "report") && (json_u64(row, "renewed") != node->renewed || !node->report)) {
        json_decref(node->report);
        node->report = json_incref(json_object_get(row, "report"));
    }
    node->renewed = json_u64(row, "renewed");
}

static void replace_list(Service *service, const json_t *rows) {
    Nodes *nodes = &service->nodes, fresh = {};
    ARRAY_FOR_EACH(node, &nodes->list)
        (*node)->is_removed = true;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        FleetNode *node = find(nodes, json_u64(row, "id"));
        node = node ? fleet_node_ref(node) : node_new(service, row);
        node_update(node, row);
        nodes->latest_renewal = MAX(nodes->latest_renewal, node->renewed);
        ARRAY_PUSH(&fresh.list, node);
    }

    /* The calls to a node that is lost would otherwise wait for as long as its kernel answers. */
    ARRAY_FOR_EACH(node, &nodes->list) {
        if ((*node)->is_removed || (*node)->is_lost)
            peer_close((*node)->peer);
        fleet_node_unref(*node);
    }
    free((void *)nodes->list.items);
    nodes->list = fresh.list;
}

/* A replica that has stopped answering stays listed for nodes to try, as it may only be cut off from the
 * database.
 */
static int list_replicas(Service *service, json_t **ret, Error *err) {
    TRY(QUERY_ROW(
        service, ret, err,
        "SELECT to_json(ARRAY(SELECT DISTINCT address FROM replicas WHERE address <> '' ORDER BY 1)) AS "
        "controls, "
        "to_json(ARRAY(SELECT DISTINCT unnest(closed_addresses) FROM replicas ORDER BY 1)) AS closed",
        "[]"));
    return 0;
}

static void replace_addresses(Nodes *nodes, const json_t *of_replicas) {
    json_t *closed = json_copy(json_object_get(of_replicas, "closed"));
    ARRAY_FOR_EACH(node, &nodes->list)
        if (*(*node)->address)
            json_array_append_new(closed, json_string((*node)->address));
    _buf_ Buf text = {};
    json_decref(nodes->addresses);
    nodes->addresses =
        json_pack("{sO, so}", "controls", json_object_get(of_replicas, "controls"), "closed", closed);
    json_append(&text, nodes->addresses);
    json_object_set_new(nodes->addresses, "digest", json_string(sha256(buf_str(&text)).hex));
}

int nodes_refresh(Service *service, Error *err) {
    Nodes *nodes = &service->nodes;
    json_auto_t *rows = NULL, *of_replicas = NULL;
    usec_t asked = clock_now();
    TRY(lock_acquire(&nodes->refreshing, NEVER));
    _locked_ Lock *held = &nodes->refreshing;
    if (nodes->refreshed > asked)
        return 0;

    usec_t start = clock_now();
    TRY(QUERY(service, &rows, err,
              "SELECT id, name, key, address, renewed, is_draining, fenced_by < now_usec() AS is_lost, "
              "CASE WHEN renewed >= $1 THEN report END AS report FROM nodes ORDER BY id",
              "[I]", as_integer(nodes->latest_renewal - MIN(nodes->latest_renewal, COMMIT_SLACK))));
    TRY(list_replicas(service, &of_replicas, err));
    replace_list(service, rows);
    replace_addresses(nodes, of_replicas);
    nodes->refreshed = start;
    return 0;
}

void nodes_free(Nodes *nodes) {
    ARRAY_FOR_EACH(node, &nodes->list)
        fleet_node_unref(*node);
    free((void *)nodes->list.items);
    json_decref(nodes->addresses);
}

int no_such_node(const char *name, Error *err) {
    return fail(err, -ENOENT, "the fleet has no node \"%.100s\"; `airlock node ls` lists them", name);
}

int nodes_get(Service *service, uint64_t id, FleetNode **ret, Error *err) {
    const FleetNode *known = find(&service->nodes, id);
    TRY(known && !known->is_lost ? 0 : nodes_refresh(service, err));
    FleetNode *node = find(&service->nodes, id);
    if (!node)
        return fail(err, -ENOENT, "the sandbox's node has just been removed; try again");
    *ret = fleet_node_ref(node);
    return 0;
}

int nodes_get_named(Service *service, const char *name, FleetNode **ret, Error *err) {
    TRY(nodes_refresh(service, err));
    ARRAY_FOR_EACH(node, &service->nodes.list) {
        if (streq((*node)->name, name)) {
            *ret = fleet_node_ref(*node);
            return 0;
        }
    }
    return no_such_node(name, err);
}

static void keep_connection(void *argument) {
    _fleet_node_ FleetNode *node = argument;
    _peer_ Peer *peer = node->peer;
    peer_wait_closed(peer, NEVER);
    node->peer = NULL;
    node->service->nodes.on_disconnect(node);
}

/* The key is compared too, since a node that was removed still has a certificate for its name. */
static int dial(FleetNode *node, Error *err) {
    _conn_ Conn conn = CONN_CLOSED;
    _free_ char *tls_name = xasprintf("%s" NODE_TLS_SUFFIX, node->name),
                *name = xasprintf("the node %s", node->name), *address = xstrdup(node->address);
    TRY(fleet_connect(node->service->tls, address, tls_name, &conn, err));
    if (!streq(fleet_peer_identity(&conn).key.hex, node->key.hex))
        return fail(err, ERR_UNAVAILABLE, "another machine answers at %s", address);
    if (node->service->is_stopping)
        return -ECANCELED;
    node->peer = peer_new(&conn, name, node->service->nodes.protocol, node);
    fiber_spawn(&node->service->tasks, keep_connection, fleet_node_ref(node));
    return 0;
}

int node_connect(FleetNode *node, Error *err) {
    if (peer_is_open(node->peer))
        return 0;
    usec_t avoided_until = node->avoided_until;
    TRY(lock_acquire(&node->connecting, NEVER));
    _locked_ Lock *held = &node->connecting;
    while (node->peer && !peer_is_open(node->peer))
        TRY(fiber_sleep(MSEC));

    /* Those that waited for an attempt share its failure. */
    if (!node->peer && node->avoided_until == avoided_until) {
        int r = dial(node, &node->why_unreachable);
        TRY(r == -ECANCELED ? r : 0);
        node->avoided_until = r < 0 ? after(AVOIDANCE) : 0;
    }
    return node->peer
               ? 0
               : fail(err, ERR_UNAVAILABLE, "the node %s cannot be reached (%.400s); try again in a moment",
                      node->name, node->why_unreachable.message);
}
