#include "control/janitor.h"

#include "base/log.h"
#include "control/control.h"
#include "control/events.h"
#include "control/kubernetes.h"
#include "control/leases.h"
#include "control/sandbox_call.h"
#include "control/secrets.h"
#include "store/mover_calls.h"

#define SIGNATURE_LIFE (20 * MINUTE) /* a node may still put an object that long after it was signed */
#define DELETION_TIME (5 * MINUTE)   /* after which another replica tries */
#define WAKE_TIMEOUT (1 * MINUTE)    /* the node carries on with it afterwards */
#define REPLICA_MEMORY (1 * HOUR)

enum {
    BATCH = 256
};

static int announce_lost_nodes(Service *service, Error *err) {
    json_auto_t *rows = NULL;
    if (!nodes_have_had_time(service))
        return 0;
    TRY(QUERY(service, &rows, err, "SELECT announce_lost_nodes() AS name", "[]"));
    for (size_t i = 0; i < json_array_size(rows); i++)
        log_line("the node %s is lost, as it has not renewed its lease",
                 json_text(json_array_get(rows, i), "name"));
    return 0;
}

/* A pod that was killed never returns under its name. Its row stays while it has lost sandboxes. */
static int remove_lost_pods(Service *service, Error *err) {
    if (!nodes_have_had_time(service))
        return 0;
    return QUERY(
        service, NULL, err,
        "DELETE FROM nodes WHERE id IN (SELECT id FROM nodes n WHERE is_pod AND greatest(fenced_by, "
        "enrolled) < "
        "now_usec() - $1 AND NOT EXISTS (SELECT FROM sandboxes WHERE node = n.id) FOR UPDATE SKIP LOCKED)",
        "[I]", as_integer(service->config->node_lease));
}

/* A node sees to those that it has. */
static int remove_expired(Service *service, Error *err) {
    json_auto_t *rows = NULL;
    TRY(QUERY(service, &rows, err,
              "SELECT remove_unplaced(id, epoch, 'it has expired') FROM located "
              "WHERE expires < start_usec() AND (node IS NULL OR node_is_lost) ORDER BY expires LIMIT 1",
              "[]"));
    return json_array_size(rows) > 0;
}

/* The replica that began the move normally does this, unless it has died. */
static int finish_moves(Service *service, Error *err) {
    json_auto_t *rows = NULL;
    TRY(QUERY(service, &rows, err,
              "SELECT " ROW_COLUMNS
              " FROM located WHERE is_moving AND node IS NULL ORDER BY random() LIMIT 16",
              "[]"));
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_auto_t *row = json_incref(json_array_get(rows, i));
        const Caller caller = operator_for(service, json_text(row, "tenant"));
        _node_call_ NodeCall call = {&caller, "wake", .timeout = WAKE_TIMEOUT};
        TRY(sandbox_call(&row, &call, NULL) == -ECANCELED ? -ECANCELED : 0);
    }
    return 0;
}

static int expire_keys(Service *service, Error *err) {
    json_auto_t *rows = NULL;
    TRY(QUERY(service, &rows, err,
              "WITH ended AS (DELETE FROM keys WHERE expires <= (SELECT now_text()) RETURNING id) SELECT "
              "announce_key_end(id) FROM ended",
              "[]"));
    if (json_array_size(rows) > 0)
        events_publish_soon(service);
    return 0;
}

static int release_secrets(Service *service, Error *err) {
    return secrets_release_unused(service, NULL, err);
}

/* It fails if an object gains a user just then, and is simply repeated. */
static int find_garbage(Service *service, Error *err) {
    json_auto_t *row = NULL;
    int r = QUERY_ROW(service, &row, err, "SELECT check_objects($1) AS count", "[i]", BATCH);
    TRY(r == PG_CONFLICT ? 0 : r);
    return json_u64(row, "count") == BATCH;
}

/* An object that a node could still put is deleted once more when that is no longer so. */
static int delete_garbage(Service *service, Error *err) {
    json_auto_t *rows = NULL;
    TRY(QUERY(service, &rows, err,
              "UPDATE garbage SET due = now_usec() + $1 WHERE object IN "
              "(SELECT object FROM garbage WHERE due < start_usec() LIMIT 16 FOR UPDATE SKIP LOCKED) "
              "RETURNING replace(object::text, '-', '') AS name, signed + $2 < now_usec() AS is_final",
              "[I, I]", as_integer(DELETION_TIME), as_integer(SIGNATURE_LIFE)));
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const char *name = json_text(json_array_get(rows, i), "name");
        TRY(mover_remove(&service->config->store, name, err));
        TRY(json_flag(json_array_get(rows, i), "is_final")
                ? QUERY(service, NULL, err, "DELETE FROM garbage WHERE object = $1::text::uuid", "[s]", name)
                : QUERY(service, NULL, err,
                        "UPDATE garbage SET due = signed + $2 WHERE object = $1::text::uuid", "[s, I]", name,
                        as_integer(SIGNATURE_LIFE)));
    }
    return json_array_size(rows) > 0;
}

static int expire_logs(Service *service, Error *err) {
    json_auto_t *row = NULL;
    if (service->config->audit_retention == NEVER)
        return 0;
    TRY(QUERY_ROW(
        service, &row, err,
        "WITH logs AS (DELETE FROM audit_logs WHERE sandbox IN (SELECT sandbox FROM audit_logs "
        "WHERE removed < start_usec() - $1 LIMIT 16 FOR UPDATE SKIP LOCKED) RETURNING sandbox), "
        "chunks AS (DELETE FROM audit_chunks WHERE sandbox IN (SELECT sandbox FROM logs)) SELECT count(*) "
        "FROM logs",
        "[I]", as_integer(service->config->audit_retention)));
    return json_u64(row, "count") > 0;
}

static int expire_the_rest(Service *service, Error *err) {
    return QUERY(service, NULL, err,
                 "WITH a AS (DELETE FROM pins WHERE expires < now_usec()), b AS (DELETE FROM join_tokens "
                 "WHERE expires < now_usec()), "
                 "c AS (DELETE FROM refreshes WHERE expires < now_usec()) DELETE FROM replicas WHERE seen < "
                 "now_usec() - $1",
                 "[I]", as_integer(REPLICA_MEMORY));
}

typedef struct {
    const char *what;
    int (*step)(Service *service, Error *err); /* returns 1 if there is more to do at once */
    usec_t interval;
} TimerTask;

static const TimerTask tasks[] = {
    {"look for lost nodes", announce_lost_nodes, 1 * SEC},
    {"remove the nodes of lost pods", remove_lost_pods, 5 * SEC},
    {"publish the fleet's CA in Kubernetes", kubernetes_publish_ca, 2 * SEC},
    {"remove expired sandboxes", remove_expired, 1 * SEC},
    {"finish moves", finish_moves, 5 * SEC},
    {"end the leases of a control server that is gone", leases_expire, 5 * SEC},
    {"delete expired keys", expire_keys, 1 * SEC},
    {"delete temporary secrets", release_secrets, 1 * SEC},
    {"look for unused objects", find_garbage, 2 * SEC},
    {"delete unused objects", delete_garbage, 2 * SEC},
    {"delete expired audit logs", expire_logs, 5 * SEC},
    {"delete expired records", expire_the_rest, 1 * MINUTE},
};

typedef struct {
    Service *service;
    const TimerTask *task;
} Worker;

/* The heartbeat reports an outage of the database. */
static void keep_doing(void *argument) {
    _free_ Worker *worker = argument;
    Error last = {};
    for (int r = 0; fiber_sleep(r > 0 ? 0 : worker->task->interval) == 0;) {
        Error err = {};
        r = worker->service->in_touch_since == NEVER ? 0 : worker->task->step(worker->service, &err);
        if (r < 0 && r != -ECANCELED && !streq(err.message, last.message))
            log_line("cannot %s yet: %s", worker->task->what, error_message(r, &err));
        last = r < 0 ? err : (Error){};
    }
}

void janitor_start(Service *service) {
    FOR_EACH(task, tasks) {
        Worker *worker = NEW(Worker);
        *worker = (Worker){service, task};
        fiber_spawn(&service->tasks, keep_doing, worker);
    }
}
