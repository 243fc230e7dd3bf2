/* The calls of service/fleet.h that move sandboxes; member/move.h has the nodes' part. */
#include "control/control.h"
#include "control/files.h"
#include "control/sandbox_call.h"
#include "service/fleet.h"

#define DRAIN_POLL (500 * MSEC)

enum {
    MAX_ROUNDS = 3,
    SMALL_CHANGE = 16 * MIB, /* not worth another round */
    MOVES_AT_ONCE = 4,       /* in a drain */
};

static int prefetch(const Caller *caller, const json_t *row, FleetNode *target, Error *err) {
    json_auto_t *files = NULL;
    _peer_message_ PeerMessage message = {
        json_pack("{ss, ss}", "id", row_id(row), "tenant", json_text(row, "tenant"))};
    TRY(QUERY(caller->service, &files, err,
              "SELECT name, content FROM files WHERE folder = 'sandboxes/' || $1 AND name IN ('ahead', "
              "'image-save')",
              "[s]", row_id(row)));
    if (json_array_size(files) < 2)
        return 0; /* it is not in memory */
    files_put_rows(files, &message);
    TRY(files_put_volumes(caller->service, row_id(row), &message, err));
    _node_call_ NodeCall call = {caller, "prefetch", json_incref(message.body), buf_str(&message.bytes)};
    return node_call(target, &call, err);
}

/* It ends once a round is small, or is no longer much smaller than the one before it. */
static int send_ahead(const Caller *caller, json_t **row, FleetNode *target, Error *err) {
    uint64_t previous = UINT64_MAX;
    for (unsigned round = 0; round < MAX_ROUNDS; round++) {
        _node_call_ NodeCall call = {caller, "save_ahead"};
        TRY(sandbox_call(row, &call, err));
        TRY(prefetch(caller, *row, target, err));
        uint64_t bytes = json_u64(call.reply.body, "bytes");
        if (bytes < SMALL_CHANGE || bytes > previous / 2)
            break;
        previous = bytes;
    }
    return 0;
}

typedef struct {
    const Caller *caller;
    json_t **row;
    uint64_t target; /* 0 to leave it suspended */
    Error *err;
} Handover;

static int call_off(void *argument) {
    const Handover *handover = argument;
    _node_call_ NodeCall call = {handover->caller, "call_off_move"};
    return sandbox_call_if_placed(*handover->row, &call, NULL);
}

static int hand_over(void *argument) {
    const Handover *handover = argument;
    _node_call_ NodeCall leave = {handover->caller, "hand_over",
                                  json_pack("{sI}", "next_node", as_integer(handover->target))},
                         wake = {handover->caller, "wake"};
    int r = sandbox_call(handover->row, &leave, handover->err);
    if (r < 0)
        call_off(argument);
    TRY(r);
    TRY(row_reload(handover->caller->service, handover->row, handover->err));
    return json_flag(leave.reply.body, "was_running") && handover->target
               ? sandbox_call(handover->row, &wake, handover->err)
               : 0;
}

static int move_to(const Caller *caller, json_t **row, FleetNode *target, Error *err) {
    Handover handover = {caller, row, target->id, err};
    if (json_u64(*row, "node") == target->id)
        return 0;
    if (!json_object_get(*row, "node"))
        return QUERY(caller->service, NULL, err, "UPDATE sandboxes SET preferred_node = $2 WHERE id = $1",
                     "[s, I]", row_id(*row), as_integer(target->id));
    int r = send_ahead(caller, row, target, err);
    if (r < 0)
        fiber_shielded(call_off, &handover);
    return r ?: fiber_shielded(hand_over, &handover);
}

/* The checks come before the sandbox is stopped, although the node decides only afterwards. */
static int choose_target(Service *service, const json_t *row, const char *name, FleetNode **ret, Error *err) {
    Demand demand = row_demand(row);
    demand.preferred = 0;
    demand.excluded[demand.n_excluded++] = json_u64(row, "node");
    TRY(name ? nodes_get_named(service, name, ret, err) : placement_choose(service, &demand, ret, err));
    if ((*ret)->id == json_u64(row, "node"))
        return 0;
    if (!node_is_ready(*ret))
        return fail(err, ERR_HOST_FULL, "the node %s takes no sandboxes now; see `airlock node ls`",
                    (*ret)->name);
    TRY(placement_check_platform(*ret, demand.platform, err));
    return placement_has_room(*ret, demand.size)
               ? 0
               : fail(err, ERR_HOST_FULL, "the node %s has no room for the sandbox; try again later",
                      (*ret)->name);
}

int service_move_sandbox(const Caller *caller, const char *id, const char *node, json_t **description,
                         Error *err) {
    json_auto_t *row = NULL;
    _fleet_node_ FleetNode *target = NULL;
    TRY(row_find(caller, MAY_OPERATE, id, &row, err));
    TRY(sandbox_await_started(caller, &row, err));
    TRY(row_is_lost(row) ? row_refuse_lost(row, err) : 0);
    if (json_flag(row, "is_builder"))
        return fail(err, -EINVAL,
                    "that sandbox is running a build, which stays on its node; wait for it to end");
    TRY(choose_target(caller->service, row, node, &target, err));
    TRY(move_to(caller, &row, target, err));
    TRY(row_reload(caller->service, &row, err));
    *description = row_describe(row);
    return 0;
}

typedef struct {
    Service *service;
    json_t *rows; /* that have yet to be taken */
    int (*report)(void *context, json_t *event);
    void *context;
    Lock reporting;
    int result;
    Error why;
} Drain;

/* A sandbox that no other node can take is suspended. It wakes by itself once one can. */
static int evict(Drain *drain, json_t **row, Error *err) {
    const Caller caller = operator_for(drain->service, json_text(*row, "tenant"));
    _fleet_node_ FleetNode *target = NULL;
    Error why = {"it was not running"};
    int r = choose_target(drain->service, *row, NULL, &target, &why);
    if (r == ERR_HOST_FULL || r == ERR_INCOMPATIBLE)
        TRY(fiber_shielded(hand_over, &(Handover){&caller, row, .err = err}));
    else
        TRY(r < 0 ? fail(err, r, "%s", why.message) : move_to(&caller, row, target, err));
    TRY(row_reload(drain->service, row, err));

    const char *node = json_string_value(json_object_get(*row, "node_name"));
    _locked_ Lock *held = lock_hold(&drain->reporting);
    return drain->report(drain->context,
                         json_pack("{ss, ss, ss*, ss*}", "event", node ? "moved" : "suspended", "sandbox",
                                   row_id(*row), "node", node, "reason", node ? NULL : why.message));
}

static void evict_each(void *argument) {
    Drain *drain = argument;
    while (drain->result == 0 && json_array_size(drain->rows) > 0) {
        json_auto_t *row = json_incref(json_array_get(drain->rows, 0));
        Error why = {};
        json_array_remove(drain->rows, 0);
        int r = evict(drain, &row, &why);
        bool may_be_gone = r == ERR_NOT_RUNNING || r == -EAGAIN; /* the next pass tells */
        if (r < 0 && !may_be_gone && drain->result == 0)
            drain->result = fail(&drain->why, r, "cannot move %s: %s", row_id(row), error_message(r, &why));
    }
}

/* Those that are starting, building or being removed are waited for. Returns whether the node has any at all.
 */
static int drain_once(Drain *drain, uint64_t node, const char *name, Error *err) {
    json_auto_t *rows = NULL, *movable = drain->rows = json_array();
    _group_ FiberGroup moves = {};
    TRY(QUERY(drain->service, &rows, err,
              "SELECT " ROW_COLUMNS " FROM located WHERE node = $1 ORDER BY created", "[I]",
              as_integer(node)));
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        if (json_flag(row, "node_is_lost"))
            return fail(
                err, ERR_UNAVAILABLE,
                "the node %s is lost; wait for it, or give up what is on it with `airlock node rm %s`", name,
                name);
        if (!streq(row_state(row), "starting") && !json_flag(row, "is_builder") &&
            !json_flag(row, "is_removing"))
            json_array_append(movable, row);
    }
    for (unsigned i = 0; i < MOVES_AT_ONCE; i++)
        fiber_spawn(&moves, evict_each, drain);
    TRY(fiber_group_wait_below(&moves, 1, NEVER));
    TRY(drain->result < 0 ? fail(err, drain->result, "%s", drain->why.message) : 0);
    return QUERY_ROW(drain->service, NULL, err, "SELECT FROM sandboxes WHERE node = $1 LIMIT 1", "[I]",
                     as_integer(node));
}

int service_drain_node(const Caller *caller, const char *name, int (*report)(void *context, json_t *event),
                       void *context, Error *err) {
    Drain drain = {caller->service, .report = report, .context = context};
    json_auto_t *row = NULL;
    TRY(caller_require(caller, MAY_OPERATE, NULL, err));
    if (!TRY(QUERY_ROW(caller->service, &row, err,
                       "UPDATE nodes SET is_draining = true WHERE name = $1 RETURNING id", "[s]", name)))
        return no_such_node(name, err);
    TRY(nodes_refresh(caller->service, err));
    while (TRY(drain_once(&drain, json_u64(row, "id"), name, err)))
        TRY(fiber_sleep(DRAIN_POLL));
    return 0;
}
