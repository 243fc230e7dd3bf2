#include "control/secrets.h"

#include "control/control.h"
#include "policy/policy.h"
#include "sandbox/host_calls.h"
#include "secret/secret.h"

#define CONFIRMATION_TIMEOUT (10 * SEC)

enum {
    BATCH = 256
};

int secrets_offer(NodeCall *call, const json_t *policy, json_t **names, Error *err) {
    const json_t *wanted = json_object_get(policy, "secrets");
    json_auto_t *descriptions = json_object(), *found = json_array();
    for (size_t i = 0; i < MIN(json_array_size(wanted), POLICY_MAX_RULES); i++) {
        const char *name = json_string_value(json_array_get(wanted, i));
        json_t *description;
        if (!name || json_object_get(descriptions, name) || !caller_may_use_secret(call->caller, name))
            continue;
        int r = vault_ask("secret.describe", call->caller->tenant, name, NULL, &description, err);
        if (r == -ENOENT || r == -EINVAL)
            continue;
        TRY(r);
        json_object_set_new(descriptions, name, description);
        json_array_append_new(found, json_string(name));
    }
    node_call_set(call, "secrets", TAKE(descriptions));
    *names = TAKE(found);
    return 0;
}

static int secrets_release(Service *service, const char *tenant, const char *name, Error *err) {
    if (!secret_is_temporary(name) ||
        TRY(QUERY_ROW(service, NULL, err, "SELECT FROM grants WHERE tenant = $1 AND secret = $2 LIMIT 1",
                      "[s, s]", tenant, name)))
        return 0;
    int r = vault_ask("secret.remove", tenant, name, NULL, NULL, err);
    return r == -ENOENT ? 0 : r;
}

int secrets_release_unused(Service *service, const char *tenant, Error *err) {
    json_auto_t *rows = NULL;
    TRY(QUERY(service, &rows, err,
              "SELECT * FROM secret_checks WHERE $1::text IS NULL OR tenant = $1 ORDER BY id LIMIT $2",
              "[s?, i]", tenant, BATCH));
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        TRY(secrets_release(service, json_text(row, "tenant"), json_text(row, "secret"), err));
        TRY(QUERY(service, NULL, err, "DELETE FROM secret_checks WHERE id = $1", "[O]",
                  json_object_get(row, "id")));
    }
    return json_array_size(rows) == BATCH;
}

typedef struct {
    Service *service;
    const char *tenant;
    const Strv *names;
} Release;

static int release_each(void *argument) {
    const Release *release = argument;
    FOR_EACH_OF(name, release->names->items, release->names->count)
        secrets_release(release->service, release->tenant, *name, NULL);
    return 0;
}

void backend_release_secrets(Service *service, const char *tenant, const Strv *names) {
    fiber_shielded(release_each, &(Release){service, tenant, names});
}

int backend_check_source(Service *service, Error *err) {
    return fail(
        err, -EOPNOTSUPP,
        "a fleet has no one host to read a secret's file or run its command on; give the value itself");
}

typedef struct {
    Caller caller;
    const char *name;
    json_t *nodes; /* that have yet to be told */
    Buf unconfirmed;
} Announcement;

static void announce_to_one(void *argument) {
    Announcement *announcement = argument;
    json_auto_t *row = json_incref(json_array_get(announcement->nodes, 0));
    _fleet_node_ FleetNode *node = NULL;
    _node_call_ NodeCall call = {&announcement->caller, "announce_secret",
                                 json_pack("{ss}", "name", announcement->name),
                                 .timeout = CONFIRMATION_TIMEOUT};
    json_array_remove(announcement->nodes, 0);
    if (nodes_get(announcement->caller.service, json_u64(row, "id"), &node, NULL) < 0 ||
        node_call(node, &call, NULL) < 0)
        buf_printf(&announcement->unconfirmed, "%s%s", buf_len(&announcement->unconfirmed) ? ", " : "",
                   json_text(row, "name"));
}

/* The count is raised again here, after the change has been committed, for a sandbox that was placed
 * meanwhile. A node whose lease has run out has closed its egress, and hears of the change before it opens
 * that again. */
int backend_announce_secret(Service *service, const char *tenant, const char *name, Error *err) {
    json_auto_t *nodes = NULL;
    TRY(QUERY(service, &nodes, err,
              "WITH told AS (UPDATE nodes SET secret_changes = secret_changes + 1 WHERE id IN "
              "(SELECT node FROM grants g JOIN sandboxes s ON s.id = g.sandbox WHERE g.tenant = $1 AND "
              "g.secret = $2) RETURNING *) "
              "SELECT id, name FROM told WHERE fenced_by >= now_usec()",
              "[s, s?]", tenant, name));
    Announcement announcement = {operator_for(service, tenant), name, nodes};
    FiberGroup calls = {};
    for (size_t i = json_array_size(nodes); i > 0; i--)
        fiber_spawn(&calls, announce_to_one, &announcement);
    int r = fiber_group_wait_below(&calls, 1, NEVER);
    fiber_group_stop(&calls);
    if (buf_len(&announcement.unconfirmed) > 0)
        r = fail(err, ERR_UNAVAILABLE,
                 "the change to the secret is stored, but the node %.400s has yet to confirm it; it is in "
                 "force there when that "
                 "node next renews its lease, or the lease ends",
                 buf_cstr(&announcement.unconfirmed));
    buf_free(&announcement.unconfirmed);
    return r;
}
