/* A sandbox's row, as the view `located` of the schema has it. It is JSON with the members of ROW_COLUMNS,
 * less those that are NULL. Every call that takes an Error yields. */
#pragma once

#include "service/sandbox_info.h"

#define ROW_COLUMNS                                                                                       \
    "id, tenant, key, family, request_digest, node, epoch, preferred_node, state, is_removing, has_vmm, " \
    "is_builder, "                                                                                        \
    "is_moving, view, node_name, node_is_lost, lost_with"

/* Whether it is a number that a tenant's totals can take. */
static inline bool is_amount(const json_t *value) {
    return json_is_integer(value) && json_integer_value(value) >= 0 && json_integer_value(value) < (json_int_t)1 << 50;
}

/* Fails with -EBADMSG unless what a node has sent is within bounds. */
int view_check(const json_t *view, Error *err);

/* Finds one that the caller sees, by its id or its name, if the caller has one of `roles`. */
int row_find(const Caller *caller, Role roles, const char *id, json_t **ret, Error *err);

/* Returns 1, or 0 if there is none. */
int row_get(Service *service, Str id, json_t **ret, Error *err);

/* Replaces `*row`. Fails with ERR_NOT_RUNNING if the sandbox has been removed. */
int row_reload(Service *service, json_t **row, Error *err);

static inline const char *row_id(const json_t *row) {
    return json_text(row, "id");
}

/* A member of its view (member/view.h). Borrowed. */
static inline json_t *row_view(const json_t *row, const char *key) {
    return json_object_get(json_object_get(row, "view"), key);
}

/* Whether its latest state is on a node that does not answer, or that no longer has it. */
static inline bool row_is_lost(const json_t *row) {
    return json_object_get(row, "lost_with");
}

/* The refusal of whatever is asked of such a one. */
int row_refuse_lost(const json_t *row, Error *err);

/* As callers see it: "failed" if it is lost. */
const char *row_state(const json_t *row);

json_t *row_describe(const json_t *row);
SandboxInfo row_info(const json_t *row);

/* Adds "node" to a description that has come from that node, and returns it. */
json_t *description_on(json_t *description, const char *node);
