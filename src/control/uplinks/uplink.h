/* The calls that a node makes on its uplink; docs/internals/fleet-design.md lists them. A node may have been
 * taken over, so each handler checks that what is asked for is that node's. */
#pragma once

#include "control/control.h"
#include "control/nodes.h"

/* Takes over a connection that has TLS, and returns when it has ended. Yields. */
void uplink_serve(Service *service, Conn *conn);

/* The rest is for the handlers, whose context is an Uplink. */

typedef struct {
    Service *service;
    FleetIdentity identity;
    FleetNode *node; /* NULL for a machine that is not one */
    Address source;  /* of the connection */
} Uplink;

/* Each table ends with an empty entry. */
extern const PeerMethod renewal_methods[], sandbox_report_methods[], object_methods[], secret_methods[];

/* The one call of a machine that has no certificate, and that of one which has. */
int uplink_enrol_node(void *uplink, PeerMessage *request, PeerMessage *reply, Error *err);
int uplink_certify_node(void *uplink, PeerMessage *request, PeerMessage *reply, Error *err);

/* Drains the calling node first. */
int uplink_remove_node(void *uplink, PeerMessage *request, PeerMessage *reply, Error *err);

static inline json_int_t uplink_node_id(const Uplink *uplink) {
    return as_integer(uplink->node->id);
}
