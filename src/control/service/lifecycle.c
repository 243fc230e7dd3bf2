#include "service/lifecycle.h"

#include "control/control.h"
#include "control/events.h"
#include "control/sandbox_call.h"
#include "store/checkpoints.h"

#define CHECKPOINTS "checkpoints/"

int service_pause(const Caller *caller, const char *id, json_t **description, Error *err) {
    _node_call_ NodeCall call = {caller, "pause"};
    return sandbox_find_and_call(MAY_USE, id, &call, err) ?: node_call_describe(&call, description);
}

int service_suspend(const Caller *caller, const char *id, SuspendOptions options, json_t **description,
                    Error *err) {
    _node_call_ NodeCall call = {caller, "suspend",
                                 json_pack("{sb, sO*}", "fails_if_suspended", options.fails_if_suspended,
                                           "annotations", options.annotations)};
    return sandbox_find_and_call(MAY_USE, id, &call, err) ?: node_call_describe(&call, description);
}

/* Only `resume` and `rollback` do this, so that work is never rewound unasked. `checkpoint` may be NULL. Returns whether
 * it did. */
static int bring_back_if_lost(Service *service, json_t **row, const char *checkpoint, Error *err) {
    json_auto_t *outcome = NULL;
    if (!row_is_lost(*row))
        return 0;
    if (json_flag(*row, "node_is_lost") && !nodes_have_had_time(service))
        return fail(err, ERR_UNAVAILABLE, "the fleet is just back from an outage, and the node %s may yet renew its lease; try again",
                    json_text(*row, "lost_with"));
    TRY(QUERY_ROW(service, &outcome, err, "SELECT bring_back($1, $2, '" CHECKPOINTS "' || $3) AS was_lost", "[s, O, s?]", row_id(*row),
                  json_object_get(*row, "epoch"), checkpoint));
    events_publish_soon(service);
    if (json_object_get(outcome, "was_lost"))
        return row_reload(service, row, err) ?: json_flag(outcome, "was_lost");
    return checkpoint ? no_such_checkpoint(checkpoint, err)
                      : fail(err, ERR_NOT_RUNNING, "its node %s is lost, and the sandbox was never saved; wait for the node, or remove the sandbox",
                             json_text(*row, "lost_with"));
}

int service_resume(const Caller *caller, const char *id, ResumeOptions options, json_t **description,
                   Error *err) {
    json_auto_t *row = NULL;
    _node_call_ NodeCall call = {caller, "resume",
                                 json_pack("{sb, sb, sO*}", "boot", options.boot, "may_be_running",
                                           options.may_be_running, "annotations", options.annotations)};
    TRY(row_find(caller, MAY_USE, id, &row, err));
    TRY(options.may_rewind ? bring_back_if_lost(caller->service, &row, NULL, err) : 0);
    return sandbox_call(&row, &call, err) ?: node_call_describe(&call, description);
}

/* A lost sandbox may have a save that is later than its checkpoints, and then that is the latest. */
int service_roll_back(const Caller *caller, const char *id, const char *checkpoint, bool boot,
                      json_t **description, Error *err) {
    json_auto_t *row = NULL;
    TRY(row_find(caller, MAY_USE, id, &row, err));
    bool was_lost = TRY(bring_back_if_lost(caller->service, &row, checkpoint, err));
    _node_call_ NodeCall call = {
        caller, was_lost ? "resume" : "rollback",
        json_pack("{ss*, sb, sb}", "checkpoint", checkpoint, "boot", boot, "may_be_running", true)};
    TRY(call.arguments ? 0 : no_such_checkpoint(checkpoint, err));
    return sandbox_call(&row, &call, err) ?: node_call_describe(&call, description);
}

int service_take_checkpoint(const Caller *caller, const char *id, json_t **checkpoint, Error *err) {
    _node_call_ NodeCall call = {caller, "checkpoint"};
    TRY(sandbox_find_and_call(MAY_USE, id, &call, err));
    *checkpoint = node_call_result(&call, "result");
    return 0;
}

int service_list_checkpoints(const Caller *caller, const char *id, json_t **ret, Error *err) {
    json_auto_t *row = NULL, *files = NULL;
    TRY(row_find(caller, MAY_READ, id, &row, err));
    TRY(QUERY(caller->service, &files, err,
              "SELECT substring(name FROM '/(.*)') AS id, content FROM files WHERE folder = 'sandboxes/' || "
              "$1 AND name LIKE '" CHECKPOINTS "%' ORDER BY name",
              "[s]", row_id(row)));
    *ret = json_array();
    for (size_t i = 0; i < json_array_size(files); i++) {
        _save_ Save save = SAVE_CLOSED;
        save_parse(json_str(json_object_get(json_array_get(files, i), "content")), &save, NULL);
        json_array_append_new(*ret, checkpoint_describe(json_text(json_array_get(files, i), "id"), &save));
    }
    return 0;
}

int service_remove_checkpoint(const Caller *caller, const char *id, const char *checkpoint, Error *err) {
    _node_call_ NodeCall call = {caller, "remove_checkpoint",
                                 json_pack("{so}", "checkpoint", json_sanitized(str_from(checkpoint)))};
    return sandbox_find_and_call(MAY_USE, id, &call, err);
}

/* The children start on their parent's node, since they share its memory. They may have what it has. */
int service_fork(const Caller *caller, const char *id, const char *checkpoint, json_int_t count,
                 json_t **children, Error *err) {
    json_auto_t *row = NULL, *has = NULL;
    TRY(service_check_fork_count(count, err));
    TRY(row_find(caller, MAY_USE, id, &row, err));
    TRY(QUERY_ROW(caller->service, &has, err,
                  "SELECT to_json(ARRAY(SELECT secret FROM grants WHERE sandbox = $1)) AS secrets, "
                  "(SELECT json_agg(json_build_object('name', name, 'read_only', NOT writes)) "
                  "FROM mounts JOIN volumes ON id = volume WHERE sandbox = $1) AS volumes",
                  "[s]", row_id(row)));
    _free_ char *family = xstrdup(json_text(row, "family"));
    _node_call_ NodeCall call = {caller, "fork",
                                 json_pack("{ss*, sI}", "checkpoint", checkpoint, "count", count),
                                 .admissions = {(size_t)count, json_object_get(has, "secrets"),
                                                json_object_get(has, "volumes"), family}};
    TRY(sandbox_call(&row, &call, err));
    *children = node_call_result(&call, "result");
    for (size_t i = 0; i < json_array_size(*children); i++)
        description_on(json_array_get(*children, i), call.node_name);
    return 0;
}
