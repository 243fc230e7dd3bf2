/* Chooses a node for a sandbox. It works from the nodes' last reports, so the node may still refuse. */
#pragma once

#include "control/nodes.h"

enum {
    MAX_NODES_TRIED = 4
};

/* What is to be placed. Any member may be zero. */
typedef struct {
    VmSize size;
    const char *tenant, *template, *template_digest;
    const json_t *platform; /* that its saved memory needs */
    uint64_t preferred;     /* the node that has its save in its cache, or that it is moving to */

    uint64_t excluded[MAX_NODES_TRIED + 1];
    size_t n_excluded;
} Demand;

/* Gives a reference to the best node that is connected, and adds it to `excluded`. Fails with ERR_HOST_FULL
 * if no node is left to try. A node that cannot restore `platform` is given only if no node can, so that it
 * says why. Yields. */
int placement_choose(Service *service, Demand *demand, FleetNode **ret, Error *err);

/* Fails with ERR_INCOMPATIBLE if the node cannot restore that memory. `platform` may be NULL. */
int placement_check_platform(const FleetNode *node, const json_t *platform, Error *err);

bool placement_has_room(const FleetNode *node, VmSize size);

/* Whether a node that has failed a call like this has done nothing, and another may do better. */
bool is_worth_another_node(int result);

/* The node that has the tenant's build cache. It changes only when that node is not ready. Yields. */
int placement_choose_builder(Service *service, const char *tenant, FleetNode **ret, Error *err);
