#include "member/hooks.h"

#include "base/alloc.h"
#include "base/log.h"
#include "member/admission.h"
#include "member/budget.h"
#include "member/renewal.h"
#include "member/sync.h"
#include "node/node.h"
#include "protocol/fleet_tls.h"
#include "protocol/uplink.h"

#define IDENTITY_REFRESH (1 * MINUTE)
#define IDENTITY_RETRY (100 * MSEC)

static void note_change(const Sandbox *sandbox) {
    if (sandbox->placement)
        sync_soon(sandbox->placement);
}

static void note_state(const Sandbox *sandbox) {
    if (!sandbox->placement || sandbox->state == SANDBOX_STARTING) /* its admission has announced that */
        return;
    json_array_append_new(sandbox->placement->events,
                          json_pack("{ss, ss*}", "state", sandbox_state_name(sandbox->state), "reason",
                                    sandbox->reason.message[0] ? sandbox->reason.message : NULL));
    sandbox->placement->has_run |= sandbox->state != SANDBOX_REMOVING && sandbox->state != SANDBOX_REMOVED;
    sync_soon(sandbox->placement);
}

static void note_records(const Sandbox *sandbox) {
    if (sandbox->placement)
        sync_records_soon(sandbox->placement);
}

static void note_approval(const Sandbox *sandbox, json_t *approval) {
    if (!sandbox->placement)
        return;
    json_array_append_new(
        sandbox->placement->events,
        json_pack("{ss, sO}", "state", sandbox_state_name(sandbox->state), "approval", approval));
    sync_soon(sandbox->placement);
}

static const FleetHooks hooks = {member_admit, member_admit_wake, member_admit_save, note_change,
                                 note_state,   note_records,      note_approval,     budget_lease};

int member_open(Node *node, Error *err) {
    Member *member = node->member = NEW(Member);
    member->node = node;
    node->host.fleet = &hooks;
    return renewal_open(member, err) ?: placements_load(member, err);
}

static int refresh_identity(Member *member) {
    _peer_message_ PeerMessage reply = {};
    TRY(uplink_call("server.identity", &(PeerMessage){}, &reply, UPLINK_TIMEOUT, NULL));
    return fleet_tls_context_new(buf_str(&reply.bytes), str_from(json_text(reply.body, "ca")), &member->tls,
                                 NULL);
}

static void keep_identity_fresh(void *member) {
    while (fiber_sleep(refresh_identity(member) < 0 ? IDENTITY_RETRY : IDENTITY_REFRESH) == 0) {
    }
}

static void adopt(void *argument) {
    Member *member = argument;
    Node *node = member->node;
    Error err = {};
    while (node->lease_has_ended && !node->stopping)
        if (cond_wait(&node->changed, NEVER) < 0)
            return;
    if (node->stopping)
        return;
    if (node_adopt(node, &err) < 0) {
        log_line("%s", err.message);
        node_stop(node);
        return;
    }
    member->has_adopted = true;
    cond_broadcast(&node->changed);
    Placement *placement;
    LIST_FOREACH(placement, &member->placements, link)
        sync_soon(placement);
}

void member_start(Member *member) {
    fiber_spawn(&member->tasks, keep_identity_fresh, member);
    renewal_start(member);
    fiber_spawn(&member->tasks, adopt, member);
}

int member_await_adoption(Member *member, usec_t deadline, Error *err) {
    while (!member->has_adopted)
        if (member->node->stopping || cond_wait(&member->node->changed, deadline) < 0)
            return fail(err, ERR_UNAVAILABLE,
                        "the node has not renewed its lease yet; try again in a moment");
    return 0;
}

void member_stop(Member *member) {
    if (!member)
        return;
    node_stop(member->node);
    fiber_group_stop(&member->tasks);
}

void member_free(Member *member) {
    if (!member)
        return;
    placements_free(member);
    uplink_disconnect();
    renewal_close(member);
    SSL_CTX_free(member->tls);
    free(member);
}
