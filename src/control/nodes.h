/* A replica's copy of the table of nodes, and its connections to them. The copy may be a second old. That is
 * harmless, since the database and the node check each placement again. Every call that takes an Error
 * yields. */
#pragma once

#include "control/node_table.h"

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
