#include "service/local/suspend_all.h"

#include "member/hooks.h"
#include "member/placement.h"
#include "node/suspend_all.h"
#include "protocol/startup.h"
#include "service/local/instance.h"
#include "service/service.h"

#define FLEET_TIMEOUT (1 * MINUTE)

static bool has_suspended(const Member *member) {
    const Placement *placement;
    LIST_FOREACH(placement, &member->placements, link)
        if (placement->sandbox->state == SANDBOX_SUSPENDED)
            return true;
    return false;
}

static int await_releases(Member *member, Error *err) {
    for (usec_t deadline = after(FLEET_TIMEOUT); has_suspended(member);)
        if (cond_wait(&member->placement_ended, deadline) < 0)
            return fail(err, ERR_UNAVAILABLE,
                        "some saves are not in the fleet's database; they will be when this node is back");
    return 0;
}

static int adopt_and_suspend(Node *node, Error *err) {
    Member *member = node->member;
    if (!member)
        return node_adopt(node, err) ?: node_suspend_all(node, err);
    member_start(member);
    TRY(member_await_adoption(member, after(FLEET_TIMEOUT), err));
    int r = node_suspend_all(node, err);
    return await_releases(member, err) ?: r;
}

int service_suspend_all(const Config *config, const VmmDriver *driver, Error *err) {
    Config without_pool = *config;
    without_pool.n_pools = 0;
    without_pool.pool_follows_demand = false;
    Service *service;
    TRY(service_open(&without_pool, driver, &service, err));
    startup_ready();
    int r = adopt_and_suspend(&service->node, err);
    service_close(service);
    return r;
}
