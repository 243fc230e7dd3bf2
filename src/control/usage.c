#include "control/usage.h"

#include "control/control.h"
#include "control/node_call.h"
#include "control/rows.h"

#define MEASURE_TIMEOUT (3 * SEC)

enum {
    MAX_NODES_AT_ONCE = 64
};

static json_t *stored_usage(const json_t *row) {
    return json_pack("{sf, si, si, sI, si, si, so}", "cpu_seconds", 0.0, "memory_bytes", 0, "disk_bytes", 0,
                     "saved_bytes", json_integer_value(row_view(row, "saved_bytes")), "sent_bytes", 0,
                     "received_bytes", 0, "spent", json_incref(row_view(row, "spent")) ?: json_object());
}

typedef struct {
    Service *service;
    const json_t *rows; /* of one node */
} Survey;

static void ask_node(void *argument) {
    _free_ Survey *survey = argument;
    const Caller caller = operator_for(survey->service, DEFAULT_TENANT);
    json_t *ids = json_array(), *row;
    _node_call_ NodeCall call = {&caller, "measure", json_pack("{so}", "ids", ids),
                                 .timeout = MEASURE_TIMEOUT};
    _fleet_node_ FleetNode *node = NULL;
    size_t i;
    json_array_foreach(survey->rows, i, row)
        json_array_append(ids, json_object_get(row, "id"));
    if (nodes_get(survey->service, json_u64(json_array_get(survey->rows, 0), "node"), &node, NULL) < 0 ||
        clock_now() < node->avoided_until || node_call(node, &call, NULL) < 0)
        return;
    json_array_foreach(survey->rows, i, row)
        FOR_EACH(key, ((const char *[]){"usage", "transfer"}))
            json_object_set(row, *key, json_object_get(json_object_get(call.reply.body, row_id(row)), *key));
}

int usage_measure(Service *service, json_t *rows) {
    json_auto_t *by_node = json_object();
    _group_ FiberGroup calls = {};
    const char *name;
    json_t *row, *list;
    size_t i;
    json_array_foreach(rows, i, row) {
        json_object_update_new(row, json_pack("{so, sn}", "usage", stored_usage(row), "transfer"));
        if (!json_object_get(row, "node") || json_flag(row, "node_is_lost"))
            continue;
        json_object_update_missing_new(by_node, json_pack("{s[]}", json_text(row, "node_name")));
        json_array_append(json_object_get(by_node, json_text(row, "node_name")), row);
    }
    json_object_foreach(by_node, name, list) {
        TRY(fiber_group_wait_below(&calls, MAX_NODES_AT_ONCE, NEVER));
        Survey *survey = NEW(Survey);
        *survey = (Survey){service, list};
        fiber_spawn(&calls, ask_node, survey);
    }
    return fiber_group_wait_below(&calls, 1, NEVER);
}
