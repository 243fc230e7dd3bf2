/* service/oversight/backend.h, for a fleet. */
#include "base/fd.h"
#include "base/memfd.h"
#include "control/control.h"
#include "launcher/prepare_home.h"
#include "outbound/connect.h"
#include "service/oversight/backend.h"
#include "service/oversight/lane.h"

#define CLAIM_INTERVAL (1 * SEC)
#define CLAIM_LIFE (30 * SEC) /* longer than a request to a receiver may take */
#define SHIPPING_TIME (400 * MSEC)

/* About a megabyte at a time. */
#define FEED_PAGE(condition)                                                                                \
    "SELECT * FROM (SELECT *, sum(length(records)) OVER (ORDER BY position ROWS UNBOUNDED PRECEDING "       \
    "EXCLUDE CURRENT ROW) AS before FROM ("                                                                 \
    "SELECT position, time, f.tenant, f.count, coalesce(c.hash, a.hash) AS hash, "                          \
    "f.count + coalesce(cardinality(lengths), 1) AS end, nullif(f.sandbox, '') AS sandbox, l.name, l.key, " \
    "to_json(lengths) AS lengths, records, record FROM feed f "                                             \
    "LEFT JOIN audit_chunks c ON (c.sandbox, c.count) = (f.sandbox, f.count) "                              \
    "LEFT JOIN audit_logs l ON l.sandbox = f.sandbox "                                                      \
    "LEFT JOIN admin_log a ON f.sandbox = '' AND (a.tenant, a.count) = (f.tenant, f.count) "                \
    "WHERE position >= $1 AND time >= $2 AND " condition " ORDER BY position LIMIT 256) next) summed "      \
    "WHERE coalesce(before, 0) < 1048576 ORDER BY position"

int backend_list_feed(Service *service, const FeedRange *range, json_t **entries, Error *err) {
    const char *sql = range->only_admin ? FEED_PAGE("f.sandbox = '' AND ($3::text IS NULL OR f.tenant = $3)")
                      : range->tenant   ? FEED_PAGE("f.tenant = $3")
                                        : FEED_PAGE("$3::text IS NULL");
    return QUERY(service, entries, err, sql, "[I, I, s?]", as_integer(range->position),
                 as_integer(range->since), range->tenant);
}

/* An entry is one chunk, and has come with it. */
int backend_read_entry(Service *service, json_t *entry, const AuditHead *head, json_t **ret, Error *err) {
    *ret = json_incref(entry);
    return 0;
}

int backend_list_feed_growth(Service *service, uint64_t position, json_t **rows, Error *err) {
    return QUERY(service, rows, err,
                 "SELECT tenant, max(position) AS position FROM feed WHERE position > $1 GROUP BY tenant",
                 "[I]", as_integer(position));
}

int backend_find_feed_end(Service *service, const char *tenant, uint64_t *ret, Error *err) {
    json_auto_t *row = NULL;
    TRY(fiber_sleep(tenant ? SHIPPING_TIME : 0));
    TRY(QUERY_ROW(service, &row, err, "SELECT number_feed() AS position", "[]"));
    *ret = json_u64(row, "position");
    return 0;
}

int backend_get_admin_head(Service *service, const char *tenant, json_t **ret, Error *err) {
    TRY(QUERY_ROW(service, ret, err,
                  "SELECT a.count + 1 AS count, hash_after AS hash FROM admin_log a WHERE tenant = $1 ORDER "
                  "BY a.count DESC LIMIT 1",
                  "[s]", tenant));
    return 0;
}

int backend_append_admin(Service *service, const char *tenant, const AuditHead *before,
                         const AuditHead *after, const char *record, Error *err) {
    return QUERY_ROW(
        service, NULL, err,
        "INSERT INTO admin_log VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING RETURNING count",
        "[s, I, s, s, s]", tenant, as_integer(before->count), before->hash.hex, after->hash.hex, record);
}

int backend_add_subscription(Service *service, const json_t *subscription, unsigned most, Error *err) {
    json_auto_t *row = NULL;
    TRY(QUERY_ROW(service, &row, err, "SELECT add_subscription($1, $2) AS is_added", "[O, i]", subscription,
                  most));
    return json_flag(row, "is_added");
}

int backend_remove_subscription(Service *service, const char *tenant, const char *name, Error *err) {
    return QUERY_ROW(service, NULL, err,
                     "DELETE FROM subscriptions WHERE tenant = $1 AND name = $2 RETURNING id", "[s, s]",
                     tenant, name);
}

int backend_list_subscriptions(Service *service, const char *tenant, json_t **rows, Error *err) {
    return QUERY(
        service, rows, err,
        "SELECT id, tenant, name, settings, progress FROM subscriptions WHERE tenant = $1 ORDER BY name",
        "[s]", tenant);
}

/* A claim is renewed only once a third of it has gone, so that most calls write nothing. */
/* A replica that has no collector leaves that subscription to one that has. */
int backend_claim_subscriptions(Service *service, json_t **rows, usec_t *deadline, Error *err) {
    *deadline = after(CLAIM_INTERVAL);
    TRY(QUERY(
        service, NULL, err,
        "UPDATE subscriptions SET holder = $1, held_until = now_usec() + $2 WHERE id IN (SELECT id FROM "
        "subscriptions s "
        "WHERE (tenant <> $3 OR $4) AND (held_until < now_usec() + CASE WHEN holder = $1 THEN $2 * 2 / 3 "
        "ELSE 0 END "
        "OR NOT EXISTS (SELECT FROM replicas WHERE id = s.holder AND address <> '')) FOR UPDATE SKIP LOCKED)",
        "[I, I, s, b]", as_integer(service->replica), as_integer(CLAIM_LIFE), ALL_TENANTS,
        service->config->otlp.endpoint != NULL));
    return QUERY(service, rows, err,
                 "SELECT id, tenant, name, settings, progress FROM subscriptions WHERE holder = $1", "[I]",
                 as_integer(service->replica));
}

int backend_save_progress(Service *service, const char *id, const json_t *progress, Error *err) {
    return QUERY_ROW(service, NULL, err,
                     "UPDATE subscriptions SET progress = $3 WHERE id = $1 AND holder = $2 RETURNING id",
                     "[s, I, O]", id, as_integer(service->replica), progress);
}

int backend_queue_spans(Service *service, const char *spans, uint64_t most, Error *err) {
    return QUERY(service, NULL, err,
                 "WITH added AS (INSERT INTO spans (spans) VALUES ($1) RETURNING id) DELETE FROM spans WHERE "
                 "id <= (TABLE added) - $2",
                 "[s, I]", spans, as_integer(most));
}

int backend_list_spans(Service *service, json_t **rows, Error *err) {
    return QUERY(service, rows, err, "SELECT id, spans FROM spans ORDER BY id LIMIT 64", "[]");
}

int backend_remove_spans(Service *service, const json_t *ids, Error *err) {
    return QUERY(service, NULL, err, "DELETE FROM spans WHERE id = ANY (texts($1)::bigint[])", "[O]", ids);
}

int backend_dial(Service *service, const Host *host, uint16_t port, bool is_operators, Error *err) {
    const Config *config = service->config;
    if (is_operators)
        return outbound_connect_for_operator(&config->egress, host, port, err);
    _cleanup_(fleet_addresses_free) FleetAddresses all = {}, closed = {};
    fleet_addresses_add_all(&all, json_object_get(service->nodes.addresses, "closed"));
    fleet_addresses_select(&all, port, &closed);
    return outbound_connect(&(Outbound){&config->egress, config->listen.port, .fleet = &closed}, host, port,
                            &(AddressText){}, err);
}

typedef struct {
    const EgressConfig *egress;
    Error *err;
} RootsJob;

static int load_roots(void *argument) {
    const RootsJob *job = argument;
    return trusted_roots_load(job->egress, NULL, job->err);
}

int backend_read_roots(Service *service, Buf *out, Error *err) {
    _cleanup_(mapping_free) Str roots = {};
    _close_ int file = TRY(fiber_offload(load_roots, &(RootsJob){&service->config->egress, err}));
    TRY(memfd_map(file, &roots));
    buf_append(out, roots);
    return 0;
}

Oversight **backend_oversight(Service *service) {
    return &service->oversight;
}
