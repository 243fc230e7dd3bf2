#include "control/placement.h"

#include "control/control.h"
#include "vmm/platform.h"

enum {
    /* Only so many of the nodes with room are compared, from a random start. So a choice costs the same in
     * any fleet, and replicas with the same reports do not all choose the same node. */
    SAMPLE_SIZE = 16,
};

/* An empty node scores 1, and a full one 0, before these. */
#define SCORE_FITS 100.0
#define SCORE_REACHABLE 10.0
#define SCORE_PREFERRED 2.0
#define SCORE_POOL 0.5
#define SCORE_TEMPLATE 0.2

int placement_check_platform(const FleetNode *node, const json_t *platform, Error *err) {
    if (json_object_size(platform) == 0)
        return 0;
    return platform_check_elsewhere(platform, json_object_get(node->report, "platform"),
                                    json_text(node->report, "cpu_features"), err);
}

bool is_worth_another_node(int result) {
    return result == ERR_HOST_FULL || result == ERR_LIMIT_REACHED || result == -ENOSPC;
}

static bool has_spare(const json_t *room, const Demand *demand) {
    const json_t *pools = json_object_get(room, "pools");
    for (size_t i = 0; demand->template && i < json_array_size(pools); i++) {
        const json_t *pool = json_array_get(pools, i);
        if (json_u64(pool, "ready") > 0 && streq(json_text(pool, "tenant"), demand->tenant) &&
            streq(json_text(pool, "template"), demand->template))
            return true;
    }
    return false;
}

/* The part of the scarcest resource that would be left, which is negative if it does not fit. */
static double room_left(const FleetNode *node, const json_t *room, VmSize size) {
    const uint64_t wanted[RESOURCE_COUNT] = {[RESOURCE_SANDBOXES] = 1,
                                             [RESOURCE_CPUS] = size.cpus,
                                             [RESOURCE_MEMORY] = size.memory + node->reserved_memory,
                                             [RESOURCE_DISK] = size.disk};
    const json_t *capacity = json_object_get(room, "capacity"), *promised = json_object_get(room, "promised");
    double least = json_u64(room, "available_memory") < size.memory ? -1 : 1;
    for (Resource i = 0; i < RESOURCE_COUNT; i++) {
        double used = (double)json_u64(promised, resource_names[i]) + (double)wanted[i];
        if (json_object_get(capacity, resource_names[i]))
            least = MIN(least, 1 - used / (double)MAX(json_u64(capacity, resource_names[i]), 1));
    }
    return MAX(least, -1);
}

bool placement_has_room(const FleetNode *node, VmSize size) {
    return room_left(node, json_object_get(node->report, "room"), size) >= 0;
}

static double score(const FleetNode *node, const Demand *demand) {
    const json_t *room = json_object_get(node->report, "room"),
                 *templates = json_object_get(node->report, "templates");
    double left = room_left(node, room, demand->size);
    return left + (left >= 0) * SCORE_FITS + (clock_now() >= node->avoided_until) * SCORE_REACHABLE +
           (node->id == demand->preferred) * SCORE_PREFERRED + has_spare(room, demand) * SCORE_POOL +
           (demand->template_digest && json_object_get(templates, demand->template_digest)) * SCORE_TEMPLATE;
}

static bool is_excluded(const FleetNode *node, const Demand *demand) {
    FOR_EACH_OF(id, demand->excluded, demand->n_excluded)
        if (*id == node->id)
            return true;
    return !node_is_ready(node);
}

static FleetNode *find_best(const Nodes *nodes, const Demand *demand, const json_t *platform) {
    size_t count = nodes->list.count, first = (size_t)random_u64() % MAX(count, 1), n_fitting = 0;
    FleetNode *best = NULL;
    double highest = 0;
    for (size_t i = 0; i < count && (n_fitting < SAMPLE_SIZE || demand->preferred); i++) {
        FleetNode *node = nodes->list.items[(first + i) % count];
        if ((n_fitting >= SAMPLE_SIZE && node->id != demand->preferred) || is_excluded(node, demand) ||
            placement_check_platform(node, platform, NULL) < 0)
            continue;
        double own = score(node, demand);
        n_fitting += own >= SCORE_FITS + SCORE_REACHABLE;
        if (!best || own > highest) {
            best = node;
            highest = own;
        }
    }
    return best;
}

static bool has_compatible(const Nodes *nodes, const json_t *platform) {
    ARRAY_FOR_EACH(node, &nodes->list)
        if (placement_check_platform(*node, platform, NULL) == 0)
            return true;
    return false;
}

static int no_node_is_ready(Error *err) {
    return fail(err, ERR_HOST_FULL,
                "no node of the fleet can take that now; see `airlock node ls`, or try again later");
}

int placement_choose(Service *service, Demand *demand, FleetNode **ret, Error *err) {
    const Nodes *nodes = &service->nodes;
    Error unreachable = {};
    for (bool is_fresh = false; demand->n_excluded < COUNT(demand->excluded);) {
        FleetNode *best =
            find_best(nodes, demand, has_compatible(nodes, demand->platform) ? demand->platform : NULL);
        if (!best && is_fresh)
            break;
        if (!best) {
            TRY(nodes_refresh(service, err));
            is_fresh = true;
            continue;
        }
        _fleet_node_ FleetNode *node = fleet_node_ref(best);
        demand->excluded[demand->n_excluded++] = node->id;
        int r = node_connect(node, &unreachable);
        TRY(r == -ECANCELED ? r : 0);
        if (r == 0) {
            *ret = TAKE(node);
            return 0;
        }
    }
    return *unreachable.message ? fail(err, ERR_UNAVAILABLE, "%s", unreachable.message)
                                : no_node_is_ready(err);
}

/* Rendezvous hashing, so that every replica chooses the same one. */
int placement_choose_builder(Service *service, const char *tenant, FleetNode **ret, Error *err) {
    FleetNode *best = NULL;
    Sha256 highest = {};
    TRY(nodes_refresh(service, err));
    ARRAY_FOR_EACH(node, &service->nodes.list) {
        if (!node_is_ready(*node))
            continue;
        const Sha256 own = sha256_concat(str_from(tenant), str_from((*node)->key.hex));
        if (strcmp(own.hex, highest.hex) > 0) {
            best = *node;
            highest = own;
        }
    }
    if (!best)
        return no_node_is_ready(err);
    *ret = fleet_node_ref(best);
    return 0;
}
