/* A replica's copy of the table of nodes, and its connections to them. The copy may be a second old. That is
 * harmless, since the database and the node check each placement again. Every call that takes an Error
 * yields. */
#pragma once

#include "base/alloc.h"
#include "protocol/fleet_tls.h"
#include "protocol/peer.h"
#include "service/service.h"

typedef struct {
    unsigned references;
    Service *service;
    uint64_t id;
    char name[NODE_NAME_MAX + 1], address[FLEET_ADDRESS_SIZE];
    Sha256 key;
    json_t *report;   /* {"room", "platform", "cpu_features", "vmm", "isolation", "version", "templates",
                         "own_stock"} */
    uint64_t renewed; /* by the database's clock */
    bool is_draining, is_lost, is_removed;

    uint64_t
        reserved_memory;  /* by this replica's calls that are under way, which its report does not show yet */
    usec_t avoided_until; /* after it could not be reached */

    Peer *peer; /* NULL unless it is connected */
    Lock connecting;
    Error why_unreachable;
    LIST_HEAD(, GuestLink) links; /* that are attached through `peer` */
} FleetNode;

typedef struct {
    ARRAY_OF(FleetNode *) list; /* by id */
    json_t *addresses;          /* {"controls", "closed", "digest"} */
    uint64_t latest_renewal;
    Lock refreshing;
    usec_t refreshed; /* when the last refresh that succeeded began */
} Nodes;

FleetNode *fleet_node_ref(FleetNode *node);
void fleet_node_unref(FleetNode *node);
DEFINE_CLEANUP(FleetNode *, fleet_node_unref)
#define _fleet_node_ _cleanup_(fleet_node_unrefp)

/* Makes the copy at least as new as this call. */
int nodes_refresh(Service *service, Error *err);
void nodes_free(Nodes *nodes);

/* Both give a reference, and refresh the copy if it lacks the node. They fail with -ENOENT. */
int nodes_get(Service *service, uint64_t id, FleetNode **ret, Error *err);
int nodes_get_named(Service *service, const char *name, FleetNode **ret, Error *err);
int no_such_node(const char *name, Error *err);

/* Whether it may be given sandboxes. */
static inline bool node_is_ready(const FleetNode *node) {
    return !node->is_draining && !node->is_lost && !node->is_removed;
}

/* Leaves `peer` set, until the caller next yields. */
int node_connect(FleetNode *node, Error *err);
