/* The calls of service/host.h, and those of service/backups.h, which a fleet refuses. */
#include "service/host.h"

#include "control/control.h"
#include "control/rows.h"
#include "control/usage.h"
#include "sandbox/state.h"
#include "service/backend.h"
#include "service/backups.h"
#include "store/mover_calls.h"

/* For the parameters $1 and $2, which monitored() gives. */
#define MONITORED "($1::text IS NULL OR tenant = $1) AND ($2::text IS NULL OR key = $2)"

enum {
    PAGE_SIZE = 500,
    MAX_SPACE_ROWS = 10000, /* the largest */
};

static json_t *monitored(const Caller *caller, json_t *more) {
    return json_pack("[s?, s?, o*]", caller->sees_all_tenants ? NULL : caller->tenant,
                     caller->role == ROLE_AGENT ? caller_key_id(caller) : NULL, more);
}

int service_get_status(const Caller *caller, HostStatus *ret, Error *err) {
    TRY(caller_require(caller, MAY_READ, NULL, err));
    *ret = (HostStatus){"none", "the fleet has no nodes yet", true};
    ARRAY_FOR_EACH(node, &caller->service->nodes.list) {
        const VmmDriver *driver = vmm_find(json_text((*node)->report, "vmm"));
        if (driver && (streq(ret->vmm, "none") || streq(ret->vmm, "firecracker")))
            *ret = (HostStatus){driver->name, driver->isolation, true};
    }
    return 0;
}

/* Only those on nodes are measured, as a fleet may have millions that are suspended. */
static int report_usage(const Caller *caller, UsageReporter report, void *context, Error *err) {
    for (char last[SANDBOX_ID_SIZE] = "";;) {
        json_auto_t *rows = NULL;
        TRY(pg_query(caller->service->database,
                     "SELECT " ROW_COLUMNS " FROM located WHERE node IS NOT NULL AND " MONITORED
                     " AND id > $3 ORDER BY id LIMIT 500",
                     monitored(caller, json_string(last)), &rows, err));
        TRY(usage_measure(caller->service, rows));
        for (size_t i = 0; i < json_array_size(rows); i++) {
            _sandbox_info_ SandboxInfo info = row_info(json_array_get(rows, i));
            report(context, &info, json_object_get(json_array_get(rows, i), "usage"));
            STR_COPY(last, str_from(info.id));
        }
        if (json_array_size(rows) < PAGE_SIZE)
            return 0;
    }
}

int service_measure_sandboxes(const Caller *caller, UsageReporter report, void *context, json_t **counts,
                              Error *err) {
    json_auto_t *row = NULL;
    TRY(caller_require(caller, MAY_READ, NULL, err));
    TRY(report_usage(caller, report, context, err));
    TRY(pg_query_row(
        caller->service->database,
        "WITH active AS (SELECT CASE WHEN lost_with IS NULL THEN state ELSE 'failed' END AS shown FROM "
        "located "
        "WHERE (node IS NOT NULL OR lost_on IS NOT NULL) AND " MONITORED "), "
        "awake AS (SELECT shown, count(*) FROM active WHERE shown <> 'suspended' GROUP BY 1), "
        "total AS (SELECT CASE WHEN $2 IS NULL THEN (SELECT sum(sandboxes) FROM accounts WHERE $1 IS NULL OR "
        "tenant = $1) "
        "ELSE (SELECT count(*) FROM sandboxes WHERE key = $2 AND key <> '') END AS count) "
        "SELECT json_object_agg(shown, count) AS counts FROM (TABLE awake UNION ALL "
        "SELECT 'suspended', count - (SELECT coalesce(sum(count), 0) FROM awake) FROM total) each",
        monitored(caller, NULL), &row, err));
    *counts = json_object();
    for (SandboxState state = 0; state < SANDBOX_REMOVED; state++)
        json_object_set_new(
            *counts, sandbox_state_name(state),
            json_integer(as_integer(json_u64(json_object_get(row, "counts"), sandbox_state_name(state)))));
    return 0;
}

static void add_pool(json_t *sums, const json_t *pool) {
    _free_ char *key = xasprintf("%s/%s", json_text(pool, "tenant"), json_text(pool, "template"));
    json_object_set_new(
        sums, key,
        json_pack("{ss, ss, sI}", "template", json_text(pool, "template"), "tenant",
                  json_text(pool, "tenant"), "ready",
                  as_integer(json_u64(json_object_get(sums, key), "ready") + json_u64(pool, "ready"))));
}

int service_list_spans(const Caller *caller, json_t **ret, Error *err) {
    TRY(caller_require(caller, ROLE_OPERATOR, NULL, err));
    *ret = json_object();
    return 0;
}

int service_list_pools(const Caller *caller, json_t **ret, Error *err) {
    json_auto_t *sums = json_object();
    TRY(caller_require(caller, MAY_READ, NULL, err));
    ARRAY_FOR_EACH(node, &caller->service->nodes.list) {
        const json_t *pools = json_object_get(json_object_get((*node)->report, "room"), "pools");
        for (size_t i = 0; !(*node)->is_lost && i < json_array_size(pools); i++)
            if (caller_monitors(caller, json_text(json_array_get(pools, i), "tenant"), ""))
                add_pool(sums, json_array_get(pools, i));
    }
    const char *key;
    json_t *sum;
    *ret = json_array();
    json_object_foreach(sums, key, sum)
        json_array_append(*ret, sum);
    return 0;
}

/* What the store and the database hold. */
int service_measure_space(const Caller *caller, Buf *json, Error *err) {
    json_auto_t *row = NULL;
    TRY(caller_require(caller, MAY_MANAGE, NULL, err));
    TRY(QUERY_ROW(
        caller->service, &row, err,
        "SELECT json_build_object('items', coalesce(json_agg(largest), '[]'))::text AS report FROM (SELECT * "
        "FROM ("
        "SELECT 'save' AS kind, tenant, id AS sandbox, NULL AS name, (view->>'saved_bytes')::bigint AS bytes "
        "FROM sandboxes "
        "UNION ALL SELECT 'audit', tenant, sandbox, NULL, length FROM audit_logs WHERE removed IS NULL "
        "UNION ALL SELECT 'audit', tenant, NULL, 'removed sandboxes', sum(length) FROM audit_logs WHERE "
        "removed IS NOT NULL GROUP BY tenant "
        "UNION ALL SELECT 'template', nullif(owner, '" INSTALLATION_KEY
        "'), NULL, name || ':' || tag, bytes FROM templates) each "
        "WHERE bytes > 0 AND ($1::text IS NULL OR tenant = $1) ORDER BY bytes DESC LIMIT $2) largest",
        "[s?, i]", caller->sees_all_tenants ? NULL : caller->tenant, MAX_SPACE_ROWS));
    buf_append(json, json_str(json_object_get(row, "report")));
    return 0;
}

/* No sandbox of a fleet has a folder that the database could have lost track of. */

int service_list_lost_sandboxes(const Caller *caller, json_t **ret, Error *err) {
    TRY(caller_require(caller, MAY_OPERATE, NULL, err));
    *ret = json_pack("{s[], s[]}", "unknown", "unreadable");
    return 0;
}

int service_recover_sandboxes(const Caller *caller, json_t **ret, Error *err) {
    return caller_require(caller, MAY_OPERATE, NULL, err)
               ?: fail(err, -EOPNOTSUPP,
                       "a fleet's sandboxes are all in its database; `airlock resume` brings back one whose "
                       "node is lost");
}

int service_check_store(const Caller *caller, const char **ret, Error *err) {
    const StoreConfig *store = &caller->service->config->store;
    const RandomHex name = random_hex(16);
    TRY(caller_require(caller, MAY_OPERATE, NULL, err));
    *ret = store->location;
    return mover_put(store, name.text, STR("check"), false, err) ?: mover_find(store, name.text, err) ?: mover_remove(store, name.text, err);
}

int service_shut_down(const Caller *caller, Error *err) {
    TRY(caller_require(caller, MAY_OPERATE, NULL, err));
    service_stop(caller->service);
    return 0;
}

static int refuse_backups(const Caller *caller, Error *err) {
    return caller_require(caller, MAY_OPERATE, NULL, err)
               ?: fail(err, -EOPNOTSUPP,
                       "a fleet is backed up with the tools of its database and its store; see "
                       "docs/operations/fleet.md");
}

int service_stage_backup(const Caller *caller, usec_t ttl, int (*report)(void *context, json_t *event),
                         void *context, Error *err) {
    return refuse_backups(caller, err);
}

int service_finish_backup(const Caller *caller, const char *id, Error *err) {
    return refuse_backups(caller, err);
}

int service_list_backups(const Caller *caller, json_t **ret, Error *err) {
    return refuse_backups(caller, err);
}

int service_forget_backup(const Caller *caller, const char *id, Error *err) {
    return refuse_backups(caller, err);
}
