/* What a replica knows of the nodes. nodes.h has the functions. */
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

    /* What its uplinks are taking of this replica. */
    size_t n_uplinks, bytes_under_way;
    Lock reporting, renewing, leaving;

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
    const PeerProtocol *protocol; /* of the connections, whose context is the node */
    void (*on_disconnect)(FleetNode *node);
    usec_t refreshed; /* when the last refresh that succeeded began */
} Nodes;
