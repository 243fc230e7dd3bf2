#include "control/admission.h"

#include "control/control.h"
#include "control/events.h"
#include "node/admission.h"
#include "node/create.h"
#include "node/volumes.h"
#include "control/rows.h"

#define HANDOVER_TIMEOUT (5 * MINUTE)
#define HANDOVER_POLL (100 * MSEC)

json_t *resources_to_json(ResourceLimits resources) {
    json_t *object = json_object();
    for (Resource i = 0; i < RESOURCE_COUNT; i++)
        if (resources.of[i] != UNLIMITED)
            json_object_set_new(object, resource_names[i], json_integer(as_integer(resources.of[i])));
    return object;
}

json_t *quota_to_json(const Service *service, const char *tenant) {
    return resources_to_json(config_quota(service->config, tenant));
}

int quota_refuse(const Service *service, const char *tenant, const json_t *used, ResourceLimits wanted,
                 Error *err) {
    ResourceLimits amounts;
    if (json_flag(used, "has_too_many_suspensions"))
        return quota_refuse_suspensions(err);
    for (Resource i = 0; i < RESOURCE_COUNT; i++)
        amounts.of[i] = json_u64(used, resource_names[i]);
    return quota_check(config_quota(service->config, tenant), amounts, json_u64(used, "logs"), 0, wanted, err)
               ?: ERR_QUOTA_EXCEEDED;
}

int quota_check_disk(Service *service, const char *tenant, Error *err) {
    const ResourceLimits wanted = {{[RESOURCE_DISK] = 1}};
    json_auto_t *row = NULL;
    if (config_quota(service->config, tenant).of[RESOURCE_DISK] == UNLIMITED)
        return 0;
    TRY(QUERY_ROW(service, &row, err, "SELECT check_quota($1, $2, $3) AS used", "[s, o, o]", tenant,
                  quota_to_json(service, tenant), resources_to_json(wanted)));
    return json_object_get(row, "used")
               ? quota_refuse(service, tenant, json_object_get(row, "used"), wanted, err)
               : 0;
}

static bool is_allowed(const NodeCall *call, const char *name, bool writes) {
    const json_t *allowed = call->admissions.volumes;
    for (size_t i = 0; i < json_array_size(allowed); i++)
        if (streq(json_text(json_array_get(allowed, i), "name"), name) &&
            !(writes && json_flag(json_array_get(allowed, i), "read_only")))
            return caller_require_volume(call->caller, name, writes, NULL) == 0;
    return false;
}

static int list_mounts(const NodeCall *call, const json_t *description, json_t *list, Error *err) {
    const json_t *mounts = json_object_get(description, "volumes");
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const char *name = json_text(json_array_get(mounts, i), "name");
        bool read_only = json_flag(json_array_get(mounts, i), "read_only");
        if (!is_allowed(call, name, !read_only))
            return fail(err, -EACCES,
                        "this request may not use the volume \"%.100s\" in that way; ask an admin", name);
        json_array_append_new(list, json_pack("{ss, sb}", "name", name, "read_only", read_only));
    }
    return 0;
}

static json_t *list_labels(const json_t *description) {
    json_t *list = json_array(), *value;
    const char *key;
    json_object_foreach(json_object_get(description, "labels"), key, value) {
        json_array_append_new(list, json_string(key));
        json_array_append_new(list, json_sprintf("%s=%s", key, json_string_value(value) ?: ""));
    }
    return list;
}

static const char *unless_empty(const char *text) {
    return *text ? text : NULL;
}

/* Whose it is, and what it may have, come from the call. The node says only what it is like. */
static json_t *describe_new(const NodeCall *call, const json_t *description, ResourceLimits wanted,
                            json_t *mounts) {
    const Admissions *allowed = &call->admissions;
    const Service *service = call->node->service;
    const char *id = json_text(description, "id"), *tenant = call->caller->tenant;
    json_t *fields =
        json_pack("{ss, ss, ss, ss*, ss, ss, ss*, ss*, so, sb}", "id", id, "tenant", tenant, "key",
                  caller_key_id(call->caller), "name", unless_empty(json_text(description, "name")),
                  "created", json_text(description, "created"), "family", allowed->family ?: id,
                  "idempotency_key", unless_empty(allowed->idempotency.key.hex), "request_digest",
                  unless_empty(allowed->idempotency.request.hex), "labels", list_labels(description),
                  "is_builder", allowed->are_builders);
    json_object_update_new(
        fields, json_pack("{sI, so, so, so, sO, so*, sI}", "node", as_integer(call->node->id), "quota",
                          quota_to_json(service, tenant), "wanted", resources_to_json(wanted), "secrets",
                          json_incref(allowed->secrets) ?: json_array(), "volumes", mounts, "lease",
                          allowed->lease ? json_integer(as_integer(allowed->lease)) : NULL, "replica",
                          as_integer(service->replica)));
    return fields;
}

static int refuse(NodeCall *call, const json_t *outcome, const char *name, ResourceLimits wanted,
                  Error *err) {
    const char *refusal = json_text(outcome, "refusal");
    if (streq(refusal, "node"))
        return fail(err, ERR_HOST_FULL, "the node %s takes no sandboxes now; try again", call->node->name);
    if (streq(refusal, "volume"))
        return no_such_volume(json_text(outcome, "volume"), err);

    /* A request that repeats one under way meets any of the rest, because of that one. */
    call->was_conflict = true;
    if (streq(refusal, "writer"))
        return volume_has_writer(json_text(outcome, "volume"), json_text(outcome, "sandbox"), err);
    if (streq(refusal, "quota"))
        return quota_refuse(call->node->service, call->caller->tenant, json_object_get(outcome, "used"),
                            wanted, err);
    return *name ? sandbox_name_is_taken(name, err) : idempotency_key_is_taken(err);
}

/* A volume's writer may be about to end, as that of a `run` that was interrupted is. So it is waited for. */
static int add_row(Service *service, json_t *fields, json_t *view, json_t **outcome, Error *err) {
    for (usec_t deadline = after(HANDOVER_TIMEOUT);;) {
        json_auto_t *row = NULL;
        TRY(QUERY_ROW(service, &row, err, "SELECT admit_sandbox($1, $2) AS outcome", "[O, O]", fields, view));
        if (!json_flag(json_object_get(row, "outcome"), "is_ending") || clock_now() >= deadline) {
            *outcome = json_incref(json_object_get(row, "outcome"));
            return 0;
        }
        TRY(fiber_sleep(HANDOVER_POLL));
    }
}

int admission_admit(NodeCall *call, json_t *view, Error *err) {
    json_t *description = json_object_get(view, "description");
    json_auto_t *mounts = json_array(), *outcome = NULL;
    const ResourceLimits wanted = {{[RESOURCE_SANDBOXES] = 1,
                                    [RESOURCE_CPUS] = json_u64(description, "cpus"),
                                    [RESOURCE_MEMORY] = json_u64(description, "memory"),
                                    [RESOURCE_DISK] = json_u64(description, "disk")}};
    Str id = json_str(json_object_get(description, "id"));
    if (call->admissions.count == 0 || id.len != SANDBOX_ID_SIZE - 1 || !str_is_word(id, ""))
        return fail(err, -EACCES, "the request did not ask for that sandbox");
    call->admissions.count--;
    TRY(view_check(view, err));
    TRY(list_mounts(call, description, mounts, err));
    json_auto_t *fields = describe_new(call, description, wanted, mounts);
    TRY(add_row(call->node->service, fields, view, &outcome, err));
    if (outcome)
        return refuse(call, outcome, json_text(description, "name"), wanted, err);
    events_publish_soon(call->node->service);
    json_decref(call->admitted);
    call->admitted = json_incref(description);
    return 0;
}
