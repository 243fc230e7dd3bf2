#include "control/rows.h"

#include "control/control.h"
#include "node/registry.h"
#include "service/backend.h"
#include "service/sandboxes.h"

enum {
    MAX_VIEW = 6 * MIB /* more than the largest policy and variables together */
};

int view_check(const json_t *view, Error *err) {
    const json_t *description = json_object_get(view, "description");
    bool is_sound = is_amount(json_object_get(view, "saved_bytes")) &&
                    json_dumpb(view, NULL, 0, JSON_COMPACT) <= MAX_VIEW;
    FOR_EACH(key, ((const char *[]){"cpus", "memory", "disk"}))
        is_sound &= is_amount(json_object_get(description, *key));
    return is_sound ? 0 : fail(err, -EBADMSG, "a node sent a malformed description of a sandbox; upgrade it");
}

int row_find(const Caller *caller, Role roles, const char *id, json_t **ret, Error *err) {
    json_auto_t *row = NULL;
    TRY(caller_require(caller, roles, NULL, err));
    if (str_is_utf8(str_from(id)))
        TRY(QUERY_ROW(caller->service, &row, err,
                      "SELECT " ROW_COLUMNS " FROM located WHERE tenant = $1 AND id = "
                      "coalesce((SELECT id FROM sandboxes WHERE id = $2 AND tenant = $1), (SELECT id FROM "
                      "sandboxes WHERE tenant = $1 AND name = $2))",
                      "[s, s]", caller->tenant, id));
    if (!row || !caller_sees(caller, json_text(row, "tenant"), json_text(row, "key")))
        return node_no_such_sandbox(id, err);
    *ret = TAKE(row);
    return 0;
}

int row_get(Service *service, Str id, json_t **ret, Error *err) {
    if (id.len != SANDBOX_ID_SIZE - 1 || !str_is_word(id, ""))
        return 0;
    return QUERY_ROW(service, ret, err, "SELECT " ROW_COLUMNS " FROM located WHERE id = $1", "[s%]", id.ptr,
                     id.len);
}

int row_reload(Service *service, json_t **row, Error *err) {
    json_t *fresh;
    if (!TRY(row_get(service, str_from(row_id(*row)), &fresh, err)))
        return fail(err, ERR_NOT_RUNNING, "the sandbox has been removed");
    json_decref(*row);
    *row = fresh;
    return 0;
}

int row_refuse_lost(const json_t *row, Error *err) {
    return fail(err, ERR_NOT_RUNNING,
                "its node %s is lost, with all that the sandbox has done since its last save; wait for the "
                "node, or go back "
                "to that save with `airlock resume` or `airlock rollback`",
                json_text(row, "lost_with"));
}

const char *row_state(const json_t *row) {
    int state = row_is_lost(row) ? SANDBOX_FAILED : sandbox_state_parse(json_text(row, "state"));
    return sandbox_state_name(state < 0 ? SANDBOX_FAILED : (SandboxState)state);
}

json_t *description_on(json_t *description, const char *node) {
    bool is_suspended = streq(json_text(description, "state"), sandbox_state_name(SANDBOX_SUSPENDED));
    json_object_set_new(description, "node", node && !is_suspended ? json_string(node) : json_null());
    return description;
}

/* The view is as the node last reported it. The row knows better whose it is, and what has become of it
 * since. */
json_t *row_describe(const json_t *row) {
    json_t *reported = row_view(row, "description"),
           *description = json_is_object(reported) ? json_copy(reported) : json_object();
    Error why;
    if (!streq(json_text(description, "state"), row_state(row)))
        json_object_del(description, "reason");
    json_object_update_new(description, json_pack("{ss, ss, ss}", "id", row_id(row), "tenant",
                                                  json_text(row, "tenant"), "state", row_state(row)));
    if (row_is_lost(row) && row_refuse_lost(row, &why) < 0)
        json_object_update_new(description, json_pack("{ss, sb}", "reason", why.message, "lost", true));
    return description_on(description, json_string_value(json_object_get(row, "node_name")));
}

SandboxInfo row_info(const json_t *row) {
    const json_t *description = row_view(row, "description"), *more = row_view(row, "info");
    json_t *volumes = json_object_get(description, "volumes");
    const VmmDriver *driver = vmm_find(json_text(description, "vmm"));
    int state = sandbox_state_parse(row_state(row));
    SandboxInfo info = {
        .state = row_state(row),
        .vmm = driver ? driver->name : "",
        .expires = json_u64(more, "expires"),
        .size = {json_u64(description, "cpus"), json_u64(description, "memory"),
                 json_u64(description, "disk")},
        .labels = json_incref(json_object_get(description, "labels")),
        .annotations = json_incref(json_object_get(more, "annotations")),
        .volumes = json_array_size(volumes) > 0 ? json_incref(volumes) : NULL,
        .is_starting = state == SANDBOX_STARTING,
        .is_paused = state == SANDBOX_PAUSED,
        .has_failed = state == SANDBOX_FAILED,
        .is_running = state == SANDBOX_RUNNING || (state == SANDBOX_SUSPENDED && json_flag(row, "is_moving")),
        .is_removing = json_flag(row, "is_removing"),
        .is_builder = json_flag(row, "is_builder"),
        .is_helper = json_flag(more, "helper"),
        .has_browser = json_flag(description, "browser"),
        .has_timeout = json_u64(more, "expiry") != EXPIRY_TTL,
        .suspends_on_timeout = json_u64(more, "expiry") == EXPIRY_TIMEOUT_SUSPENDS,
    };
    STR_COPY(info.id, str_from(row_id(row)));
    STR_COPY(info.tenant, str_from(json_text(row, "tenant")));
    STR_COPY(info.name, str_from(json_text(description, "name")));
    STR_COPY(info.template, str_from(json_text(description, "template")));
    STR_COPY(info.created.text, str_from(json_text(description, "created")));
    return info;
}
