#include "control/import/rows.h"

#include "control/control.h"
#include "control/files.h"
#include "control/import/seal.h"
#include "protocol/home_export.h"

#define RUN(session, err, sql, ...) pg_session_query((session), (sql), json_pack(__VA_ARGS__), NULL, (err))

int rows_check_empty(PgSession *session, Error *err) {
    json_auto_t *rows = NULL;
    TRY(pg_session_query(session, "SELECT id FROM files WHERE folder <> '" IMPORTS_FOLDER "' LIMIT 1",
                         json_array(), &rows, err));
    if (json_array_size(rows) > 0)
        return fail(
            err, -EEXIST,
            "the fleet's database is in use already, with keys and a CA of its own; name an empty one as "
            "`database`, and import before the first control server starts");
    return 0;
}

static int add_object(PgSession *session, json_t *object, Str bytes, Error *err) {
    return RUN(session, err, "INSERT INTO objects (id, signed) VALUES ($1::text::uuid, 0)", "[s]",
               json_text(object, "name"));
}

static int add_key(PgSession *session, json_t *key, Str bytes, Error *err) {
    return RUN(
        session, err,
        "INSERT INTO keys (hash, id, tenant, name, expires, content) "
        "SELECT $1, k->>'id', k->>'tenant', k->>'name', k->>'expires', k FROM (SELECT $2::json AS k) given",
        "[s, O?]", json_text(key, "hash"), json_object_get(key, "row"));
}

static int add_template(PgSession *session, json_t *template, Str bytes, Error *err) {
    json_t *files = json_object_get(template, "files");
    uint64_t size;
    TRY(files_check(files, bytes, &size, err));
    return RUN(session, err, "SELECT put_template($1, $2, $3, $4, $5, $6, $7, $8)",
               "[s, s, s, O?, I, O, o, i]", json_text(template, "tenant"), json_text(template, "name"),
               json_text(template, "tag"), json_object_get(template, "settings"), as_integer(size), files,
               pg_bytes(bytes), INT32_MAX);
}

static int add_files(PgSession *session, const char *folder, json_t *owner, Str bytes, Error *err) {
    json_t *files = json_object_get(owner, "files");
    TRY(files_check(files, bytes, NULL, err));
    return RUN(session, err, "SELECT true AS done FROM put_files($1, $2, $3)", "[s+, O, o]", folder,
               json_text(owner, "id"), files, pg_bytes(bytes));
}

static int add_volume(PgSession *session, json_t *volume, Str bytes, Error *err) {
    TRY(add_files(session, "volumes/", volume, bytes, err));
    return RUN(session, err,
               "INSERT INTO volumes (id, tenant, name, size, created, committed, secret) "
               "SELECT p->>'id', p->>'tenant', p->>'name', (p->>'size')::bigint, p->>'created', "
               "p->'files'->0->>'committed', p->>'secret' FROM (SELECT $1::jsonb AS p) given",
               "[O]", volume);
}

static int add_sandbox(PgSession *session, json_t *sandbox, Str bytes, Error *err) {
    json_auto_t *view = json_incref(json_object_get(sandbox, "view"));
    const json_t *description = json_object_get(view, "description"), *info = json_object_get(view, "info");
    json_t *labels = json_array(), *value;
    const char *key;
    json_object_foreach(json_object_get(description, "labels"), key, value) {
        json_array_append_new(labels, json_string(key));
        json_array_append_new(labels, json_sprintf("%s=%s", key, json_string_value(value) ?: ""));
    }
    json_object_del(sandbox, "view");
    json_object_update_new(
        sandbox, json_pack("{so, sb}", "labels", labels, "has_guest_tokens",
                           json_object_get(json_object_get(info, "annotations"), "holders") != NULL));
    FOR_EACH(member, ((const char *[]){"name", "created", "cpus", "memory"}))
        json_object_set(sandbox, *member, json_object_get(description, *member));

    TRY(RUN(session, err,
            "INSERT INTO sandboxes (id, tenant, key, name, created, family, idempotency_key, request_digest, "
            "labels, "
            "is_builder, has_run, state, has_vmm, cpus, memory, disk, suspension, expires, has_guest_tokens, "
            "view) "
            "SELECT p->>'id', p->>'tenant', p->>'key', p->>'name', p->>'created', p->>'family', "
            "nullif(p->>'idempotency_key', ''), nullif(p->>'request_digest', ''), texts(p->'labels'), false, "
            "true, "
            "'suspended', false, (p->>'cpus')::bigint, (p->>'memory')::bigint, (p->>'disk')::bigint, "
            "(p->>'suspension')::bigint, (p->>'expires')::bigint, (p->>'has_guest_tokens')::boolean, $2 "
            "FROM (SELECT $1::jsonb AS p) given",
            "[O, O?]", sandbox, view));
    TRY(RUN(session, err,
            "INSERT INTO grants (sandbox, tenant, secret) SELECT DISTINCT p->>'id', p->>'tenant', "
            "unnest(texts(p->'secrets')) FROM (SELECT $1::jsonb AS p) given",
            "[O]", sandbox));
    TRY(RUN(
        session, err,
        "INSERT INTO mounts (sandbox, volume, writes) SELECT p->>'id', v.id, NOT (m->>'read_only')::boolean "
        "FROM (SELECT $1::jsonb AS p) given, jsonb_array_elements(p->'volumes') m "
        "JOIN volumes v ON v.id = m->>'id' ON CONFLICT (volume, sandbox) DO NOTHING",
        "[O]", sandbox));
    TRY(RUN(
        session, err,
        "INSERT INTO budgets (family, item, taken) SELECT p->>'family', place - 1, spent::bigint "
        "FROM (SELECT $1::jsonb AS p) given, unnest(texts(p->'spent')) WITH ORDINALITY AS s(spent, place) "
        "ON CONFLICT DO NOTHING",
        "[O]", sandbox));
    return add_files(session, "sandboxes/", sandbox, bytes, err);
}

/* A tenant's account follows changes of the length, and not new rows. */
static int add_log(PgSession *session, json_t *log, Str bytes, Error *err) {
    TRY(RUN(
        session, err,
        "INSERT INTO audit_logs (sandbox, tenant, key, name, created, removed, count, hash) "
        "SELECT p->>'id', p->>'tenant', coalesce(p->>'key', ''), p->>'name', coalesce(p->>'created', ''), "
        "(p->>'removed')::bigint, (p->>'count')::bigint, p->>'hash' FROM (SELECT $1::jsonb AS p) given",
        "[O]", log));
    return RUN(session, err, "UPDATE audit_logs SET length = $2 WHERE sandbox = $1", "[s, I]",
               json_text(log, "id"), as_integer(json_u64(log, "length")));
}

static int add_chunk(PgSession *session, json_t *chunk, Str bytes, Error *err) {
    return RUN(session, err,
               "WITH chunk AS (INSERT INTO audit_chunks (sandbox, count, hash, lengths, records) VALUES ($1, "
               "$2, $3, texts($4)::int[], $5)) "
               "INSERT INTO new_feed (tenant, sandbox, count) SELECT tenant, sandbox, $2 FROM audit_logs "
               "WHERE sandbox = $1",
               "[s, I, s, O?, o]", json_text(chunk, "id"), as_integer(json_u64(chunk, "count")),
               json_text(chunk, "hash"), json_object_get(chunk, "lengths"), pg_bytes(bytes));
}

static int add_act(PgSession *session, json_t *act, Str bytes, Error *err) {
    return RUN(session, err, "INSERT INTO admin_log SELECT * FROM json_populate_record(NULL::admin_log, $1)",
               "[O]", act);
}

/* They come last, and start after all that has been imported. */
static int add_subscription(PgSession *session, json_t *subscription, Str bytes, Error *err) {
    return RUN(session, err,
               "INSERT INTO subscriptions SELECT p->>'id', p->>'tenant', p->>'name', p->'settings', "
               "json_build_object('start', (number_feed() + 1) || '-0') FROM (SELECT $1::json AS p) given",
               "[O]", subscription);
}

static int add_vault(PgSession *session, const json_t *vault, Error *err) {
    const char *path;
    json_t *content;
    json_object_foreach((json_t *)vault, path, content) {
        const char *slash = strrchr(path, '/');
        TRY(RUN(session, err, "INSERT INTO files (folder, name, content) VALUES ($1, $2, $3)", "[s%, s, O]",
                path, (size_t)(slash - path), slash + 1, content));
    }
    return 0;
}

int rows_add(PgSession *session, Str records, const json_t *vault, Error *err) {
    static const struct {
        const char *name;
        int (*add)(PgSession *session, json_t *fields, Str bytes, Error *err);
    } kinds[] = {{"object", add_object}, {"key", add_key},         {"template", add_template},
                 {"volume", add_volume}, {"sandbox", add_sandbox}, {"log", add_log},
                 {"chunk", add_chunk},   {"act", add_act},         {"subscription", add_subscription}};
    for (Str bytes;;) {
        json_auto_t *fields = NULL;
        if (!TRY(home_export_next(&records, &fields, &bytes, err)))
            return add_vault(session, vault, err);
        FOR_EACH(kind, kinds)
            TRY(streq(json_text(fields, "kind"), kind->name) ? kind->add(session, fields, bytes, err) : 0);
    }
}
