#include "control/leases.h"

#include "control/control.h"
#include "control/sandbox_call.h"

#define RETRY_TIME (1 * SEC)
#define GRACE (1 * MINUTE) /* for the clients of a replica that is gone */

struct Lease {
    Service *service;
    uint64_t id;
    char sandbox[SANDBOX_ID_SIZE];
};

Lease *lease_new(Service *service, const char *sandbox, uint64_t id) {
    Lease *lease = NEW(Lease);
    *lease = (Lease){service, id};
    STR_COPY(lease->sandbox, str_from(sandbox));
    return lease;
}

static int require_free(const Lease *held, Error *err) {
    json_auto_t *row = NULL;
    if (held && TRY(row_get(held->service, str_from(held->sandbox), &row, err)) &&
        !json_flag(row, "is_removing"))
        return fail(err, -EEXIST, "this connection holds a lease already; use another connection");
    return 0;
}

int lease_hold(Lease *lease, Lease **held, Error *err) {
    TRY(require_free(*held, err));
    lease_release(*held);
    *held = lease;
    return 0;
}

/* The leases of replicas that have stopped are dropped, since this is their client, which has come back. */
static int add_lease(const Lease *lease, Error *err) {
    int r = QUERY(
        lease->service, NULL, err,
        "WITH dropped AS (DELETE FROM leases WHERE sandbox = $2 AND replica NOT IN "
        "(SELECT id FROM replicas WHERE address <> '' AND seen > now_usec() - 3000000) AND replica <> $3) "
        "INSERT INTO leases VALUES ($1, $2, $3)",
        "[I, s, I]", as_integer(lease->id), lease->sandbox, as_integer(lease->service->replica));
    return r == PG_CONFLICT ? fail(err, ERR_NOT_RUNNING, "the sandbox has been removed") : r;
}

int service_take_lease(const Caller *caller, const char *id, Lease **held, Error *err) {
    json_auto_t *row = NULL;
    TRY(row_find(caller, MAY_USE, id, &row, err));
    if (!json_flag(row_view(row, "info"), "leased"))
        return sandbox_has_no_lease(err);
    if (*held && streq((*held)->sandbox, row_id(row)))
        return 0;
    TRY(require_free(*held, err));
    _free_ Lease *lease = lease_new(caller->service, row_id(row), random_u64() >> 1);
    TRY(add_lease(lease, err));
    lease_release(*held);
    *held = TAKE(lease);
    return 0;
}

/* The last lease stays until its sandbox has gone, as that of no replica. So any replica finishes the job if
 * this one dies. */
static int end_lease(Service *service, uint64_t id, Error *err) {
    json_auto_t *last = NULL, *row = NULL;
    TRY(QUERY_ROW(service, &last, err, "SELECT end_lease($1) AS sandbox", "[I]", as_integer(id)));
    if (!TRY(row_get(service, str_from(json_text(last, "sandbox")), &row, err)))
        return 0;
    const Caller caller = operator_for(service, json_text(row, "tenant"));
    return sandbox_remove_anywhere(&caller, &row, NULL, err);
}

static void release(void *argument) {
    _free_ Lease *lease = argument;
    while (!lease->service->is_stopping && end_lease(lease->service, lease->id, NULL) == ERR_UNAVAILABLE &&
           fiber_sleep(RETRY_TIME) == 0) {
    }
}

void lease_release(Lease *lease) {
    if (lease)
        fiber_spawn(&lease->service->tasks, release, lease);
}

int leases_expire(Service *service, Error *err) {
    json_auto_t *rows = NULL;
    if (clock_now() - MIN(clock_now(), service->in_touch_since) < GRACE)
        return 0;
    TRY(QUERY(service, &rows, err,
              "SELECT id FROM leases WHERE replica NOT IN (SELECT id FROM replicas WHERE seen > now_usec() - "
              "$1) ORDER BY random() LIMIT 64",
              "[I]", as_integer(GRACE)));
    for (size_t i = 0; i < json_array_size(rows); i++)
        TRY(end_lease(service, json_u64(json_array_get(rows, i), "id"), NULL) == -ECANCELED ? -ECANCELED : 0);
    return 0;
}
