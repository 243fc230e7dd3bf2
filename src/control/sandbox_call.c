#include "control/sandbox_call.h"

#include "control/control.h"
#include "control/events.h"
#include "protocol/uplink.h"

#define FOLLOW_TIMEOUT (1 * MINUTE)
#define REMOVAL_TIMEOUT (10 * MINUTE) /* the node carries on with it afterwards */
#define FOLLOW_PAUSE (10 * MSEC)

Demand row_demand(const json_t *row) {
    const json_t *description = row_view(row, "description");
    return (Demand){.size = {json_u64(description, "cpus"), json_u64(description, "memory"),
                             json_u64(description, "disk")},
                    .template_digest = json_text(description, "template_digest"),
                    .platform = row_view(row, "platform"),
                    .preferred = json_u64(row, "preferred_node")};
}

static int call_on_node(const json_t *row, NodeCall *call, Error *err) {
    _fleet_node_ FleetNode *node = NULL;
    int r = nodes_get(call->caller->service, json_u64(row, "node"), &node, err);
    TRY(r == -ENOENT ? ERR_MOVED : r);
    node_call_set(call, "sandbox", json_string(row_id(row)));
    node_call_set(call, "epoch", json_incref(json_object_get(row, "epoch")));
    return node_call(node, call, err);
}

/* Another replica may be first, so the caller has to look where it has gone. */
static int place(Service *service, const json_t *row, Demand *demand, Error *err) {
    _fleet_node_ FleetNode *node = NULL;
    json_auto_t *outcome = NULL;
    if (json_object_get(row, "node"))
        return QUERY(service, NULL, err, "SELECT take_from_lost_node($1, $2)", "[s, O]", row_id(row),
                     json_object_get(row, "epoch"));
    TRY(placement_choose(service, demand, &node, err));
    TRY(QUERY_ROW(service, &outcome, err, "SELECT place_sandbox($1, $2, $3) AS is_placed", "[s, O, I]",
                  row_id(row), json_object_get(row, "epoch"), as_integer(node->id)));
    if (json_flag(outcome, "is_placed"))
        return 0;
    demand->n_excluded--;
    return nodes_refresh(service, err);
}

static bool is_on_node(const json_t *row) {
    return json_object_get(row, "node") && !json_flag(row, "node_is_lost");
}

/* A node that has no room to wake a sandbox lets go of it again, so another is tried. */
int sandbox_call(json_t **row, NodeCall *call, Error *err) {
    Service *service = call->caller->service;
    json_auto_t *first = json_incref(*row);
    Demand demand = row_demand(first);
    Error refusal = {};
    int refused = 0;
    for (usec_t deadline = after(FOLLOW_TIMEOUT); clock_now() < deadline;) {
        if (row_is_lost(*row))
            return row_refuse_lost(*row, err);
        if (!is_on_node(*row)) {
            demand.preferred = json_u64(*row, "preferred_node");
            int r = place(service, *row, &demand, err);
            TRY(r == ERR_HOST_FULL && refused ? fail(err, refused, "%s", refusal.message) : r);
            TRY(row_reload(service, row, err));
            continue;
        }
        Error why = {};
        int r = call_on_node(*row, call, &why);
        bool tries_another = is_worth_another_node(r) && demand.n_excluded > 0 && !call->admitted;
        if (r != ERR_MOVED && !tries_another)
            return r < 0 ? fail(err, r, "%s", why.message) : 0;
        TRY(r == ERR_MOVED ? fiber_sleep(FOLLOW_PAUSE) : 0);
        TRY(row_reload(service, row, err));
        if (tries_another && json_object_get(*row, "node"))
            return fail(err, r, "%s", why.message);
        refused = tries_another ? r : refused;
        refusal = tries_another ? why : refusal;
        demand.n_excluded *= tries_another;
    }
    return fail(err, ERR_UNAVAILABLE, "the sandbox keeps changing nodes; try again");
}

int sandbox_find_and_call(Role roles, const char *id, NodeCall *call, Error *err) {
    json_auto_t *row = NULL;
    TRY(row_find(call->caller, roles, id, &row, err));
    return sandbox_call(&row, call, err);
}

int sandbox_call_if_placed(const json_t *row, NodeCall *call, Error *err) {
    int r = is_on_node(row) ? call_on_node(row, call, err) : ERR_MOVED;
    return r == ERR_MOVED ? 0 : r ?: 1;
}

int sandbox_await_started(const Caller *caller, json_t **row, Error *err) {
    _node_call_ NodeCall call = {caller, "await_start"};
    if (!streq(row_state(*row), "starting"))
        return 0;
    return sandbox_call(row, &call, err) ?: row_reload(caller->service, row, err);
}

int sandbox_remove_anywhere(const Caller *caller, json_t **row, const char *reason, Error *err) {
    for (usec_t deadline = after(FOLLOW_TIMEOUT); clock_now() < deadline;) {
        _node_call_ NodeCall call = {caller, "remove", json_pack("{ss*}", "reason", reason)};
        json_auto_t *outcome = NULL;
        call.timeout = REMOVAL_TIMEOUT;
        if (TRY(sandbox_call_if_placed(*row, &call, err)))
            return 0;
        TRY(QUERY_ROW(caller->service, &outcome, err, "SELECT remove_unplaced($1, $2, $3) AS is_removed",
                      "[s, O, s?]", row_id(*row), json_object_get(*row, "epoch"), reason));
        events_publish_soon(caller->service);
        if (json_flag(outcome, "is_removed"))
            return 0;
        TRY(fiber_sleep(FOLLOW_PAUSE));
        int r = row_reload(caller->service, row, err);
        if (r < 0)
            return r == ERR_NOT_RUNNING ? 0 : r;
    }
    return fail(err, ERR_UNAVAILABLE, "the sandbox keeps changing nodes; try again");
}

int node_call_describe(const NodeCall *call, json_t **ret) {
    if (ret)
        *ret = description_on(node_call_result(call, "result") ?: json_object(), call->node_name);
    return 0;
}
