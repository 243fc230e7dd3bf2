/* service/oversight/backend.h, for one machine. Triggers fill the feed; see store/database.c. */
#include "base/fd.h"
#include "base/memfd.h"
#include "sandbox/host_calls.h"
#include "service/local/instance.h"
#include "service/oversight/backend.h"
#include "store/subscriptions.h"

enum {
    CHUNK_SIZE = 256 * KIB
};

#define FEED_COLUMNS                                                                                      \
    "SELECT position, time, f.tenant, f.count, f.length, f.hash, f.end, nullif(sandbox, '') AS sandbox, " \
    "name, "                                                                                              \
    "iif(json_valid(spec), json_extract(spec, '$.key'), NULL) AS key, record FROM feed f "                \
    "LEFT JOIN sandboxes s ON s.id = sandbox "                                                            \
    "LEFT JOIN admin_log a ON sandbox = '' AND a.tenant = f.tenant AND a.count = f.count "                \
    "WHERE position >= ?1 AND time >= ?2 "
#define FEED_PAGE " ORDER BY position LIMIT 256"

static int query(Service *service, const char *sql, json_t *parameters, json_t **rows, Error *err) {
    return database_query(service->node.database, sql, parameters, rows, err);
}

/* Returns whether the statement gave a row. */
static int change(Service *service, const char *sql, json_t *parameters, Error *err) {
    json_auto_t *rows = NULL;
    TRY(query(service, sql, parameters, &rows, err));
    return json_array_size(rows) > 0;
}

static int change_durably(Service *service, const char *sql, json_t *parameters, Error *err) {
    return TRY(change(service, sql, parameters, err)) ? database_flush(service->node.database, err) ?: 1 : 0;
}

static json_t *as_text(const json_t *value) {
    _buf_ Buf text = {};
    json_append(&text, value);
    return json_string(buf_cstr(&text));
}

/* Each statement has an index of its own. */
int backend_list_feed(Service *service, const FeedRange *range, json_t **entries, Error *err) {
    const char *sql = range->only_admin ? FEED_COLUMNS
                          "AND sandbox = '' AND (?3 IS NULL OR +f.tenant = ?3)" FEED_PAGE
                      : range->tenant ? FEED_COLUMNS "AND f.tenant = ?3" FEED_PAGE
                                      : FEED_COLUMNS FEED_PAGE;
    return query(
        service, sql,
        json_pack("[I, I, s?]", (json_int_t)range->position, (json_int_t)range->since, range->tenant),
        entries, err);
}

typedef struct {
    const json_t *entry;
    const AuditHead *head;
    json_t *lengths;
    Buf *records;
    Error *err;
} EntryRead;

static int read_entry(void *argument) {
    const EntryRead *job = argument;
    _audit_reader_ AuditReader reader;
    int r = audit_reader_open(json_text(job->entry, "sandbox"), &reader, job->err);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    reader.head = *job->head;
    reader.head.length = MAX(reader.head.length, reader.span.start);
    for (Str record; reader.head.count < json_u64(job->entry, "end") && buf_len(job->records) < CHUNK_SIZE &&
                     TRY(audit_reader_take(&reader, &record, job->err));) {
        json_array_append_new(job->lengths, json_integer((json_int_t)record.len));
        buf_append(job->records, record);
    }
    return 0;
}

int backend_read_entry(Service *service, json_t *entry, const AuditHead *head, json_t **ret, Error *err) {
    json_auto_t *lengths = json_array();
    _buf_ Buf records = {};
    TRY(fiber_offload(read_entry, &(EntryRead){entry, head, lengths, &records, err}));
    *ret = json_pack("{sO, so}", "lengths", lengths, "records",
                     json_stringn_nocheck(buf_str(&records).ptr, buf_len(&records)));
    return 0;
}

int backend_list_feed_growth(Service *service, uint64_t position, json_t **rows, Error *err) {
    return query(service,
                 "SELECT tenant, max(position) AS position FROM feed WHERE position > ? GROUP BY +tenant",
                 json_pack("[I]", (json_int_t)position), rows, err);
}

static int seal_logs(Node *node, const char *tenant, Error *err) {
    _strv_ Strv ids = {};
    const Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &node->sandboxes, link)
        if (streq(sandbox->spec.tenant, tenant) &&
            (sandbox->has_jail || json_object_get(node->audit_sealer.unsealed, sandbox_id(sandbox))))
            STRV_ADD(&ids, sandbox_id(sandbox));
    FOR_EACH_OF(id, ids.items, ids.count)
        TRY(audit_sealer_seal(node, tenant, *id, err));
    return 0;
}

int backend_find_feed_end(Service *service, const char *tenant, uint64_t *ret, Error *err) {
    json_auto_t *rows = NULL;
    TRY(tenant ? seal_logs(&service->node, tenant, err) : 0);
    TRY(query(service, "SELECT seq FROM sqlite_sequence WHERE name = 'feed'", NULL, &rows, err));
    *ret = json_u64(json_array_get(rows, 0), "seq");
    return 0;
}

int backend_get_admin_head(Service *service, const char *tenant, json_t **ret, Error *err) {
    json_auto_t *rows = NULL;
    TRY(query(service,
              "SELECT count + 1 AS count, hash_after AS hash FROM admin_log WHERE tenant = ? ORDER BY "
              "admin_log.count DESC LIMIT 1",
              json_pack("[s]", tenant), &rows, err));
    *ret = json_incref(json_array_get(rows, 0));
    return 0;
}

int backend_append_admin(Service *service, const char *tenant, const AuditHead *before,
                         const AuditHead *after, const char *record, Error *err) {
    return change_durably(service, "INSERT OR IGNORE INTO admin_log VALUES (?, ?, ?, ?, ?) RETURNING count",
                          json_pack("[s, I, s, s, s]", tenant, (json_int_t)before->count, before->hash.hex,
                                    after->hash.hex, record),
                          err);
}

int backend_add_subscription(Service *service, const json_t *subscription, unsigned most, Error *err) {
    return change_durably(service,
                          "INSERT OR IGNORE INTO subscriptions SELECT ?1, ?2, ?3, ?4, ?5 "
                          "WHERE (SELECT count(*) FROM subscriptions WHERE tenant = ?2) < ?6 RETURNING id",
                          json_pack("[s, s, s, o, o, i]", json_text(subscription, "id"),
                                    json_text(subscription, "tenant"), json_text(subscription, "name"),
                                    as_text(json_object_get(subscription, "settings")),
                                    as_text(json_object_get(subscription, "progress")), most),
                          err);
}

int backend_remove_subscription(Service *service, const char *tenant, const char *name, Error *err) {
    return change_durably(service, "DELETE FROM subscriptions WHERE tenant = ? AND name = ? RETURNING id",
                          json_pack("[s, s]", tenant, name), err);
}

int backend_list_subscriptions(Service *service, const char *tenant, json_t **rows, Error *err) {
    return store_list_subscriptions(service->node.database, tenant, rows, err);
}

int backend_claim_subscriptions(Service *service, json_t **rows, usec_t *deadline, Error *err) {
    *deadline = NEVER;
    return backend_list_subscriptions(service, NULL, rows, err);
}

int backend_save_progress(Service *service, const char *id, const json_t *progress, Error *err) {
    return change(service, "UPDATE subscriptions SET progress = ? WHERE id = ? RETURNING id",
                  json_pack("[o, s]", as_text(progress), id), err);
}

int backend_queue_spans(Service *service, const char *spans, uint64_t most, Error *err) {
    TRY(query(service, "INSERT INTO spans (spans) VALUES (?)", json_pack("[s]", spans), NULL, err));
    query(service, "DELETE FROM spans WHERE id <= (SELECT max(id) FROM spans) - ?",
          json_pack("[I]", (json_int_t)most), NULL, NULL);
    return 0;
}

int backend_list_spans(Service *service, json_t **rows, Error *err) {
    return query(service, "SELECT id, spans FROM spans ORDER BY id LIMIT 64", NULL, rows, err);
}

int backend_remove_spans(Service *service, const json_t *ids, Error *err) {
    return query(service, "DELETE FROM spans WHERE id IN (SELECT value FROM json_each(?))",
                 json_pack("[o]", as_text(ids)), NULL, err);
}

int backend_dial(Service *service, const Host *host, uint16_t port, bool is_operators, Error *err) {
    _message_ Message request = {json_pack("{so, sb}", "to", json_sprintf("%s:%u", host->name, port),
                                           "is_operators", is_operators)},
                      reply = {};
    TRY(dialer_call("dial", &request, &reply, err));
    return message_take_fd(&reply, 0);
}

int backend_read_roots(Service *service, Buf *out, Error *err) {
    _message_ Message request = {json_object()}, reply = {};
    _cleanup_(mapping_free) Str roots = {};
    TRY(launcher_call("tls.roots", &request, &reply, err));
    _close_ int file = TRY(message_take_fd(&reply, 0));
    TRY(memfd_map(file, &roots));
    buf_append(out, roots);
    return 0;
}

Oversight **backend_oversight(Service *service) {
    return &service->oversight;
}
