#include "control/migrations.h"

#include "base/alloc.h"

#define MIGRATION_TIMEOUT (20 * SEC)

enum {
    OLDEST_SERVER = 140000 /* as PostgreSQL numbers its versions */
};

extern const char schema_1[], schema_1_end[];

static const struct {
    const char *start, *end;
} versions[] = {{schema_1, schema_1_end}};

static const char prologue[] =
    "BEGIN; SELECT pg_advisory_xact_lock(hashtext('airlock'), hashtext('schema'));"
    "CREATE TABLE IF NOT EXISTS schema_version (version int NOT NULL, oldest_reader int NOT NULL);"
    "INSERT INTO schema_version SELECT 0, 1 WHERE NOT EXISTS (SELECT FROM schema_version)";

static int check_server(const json_t *state, Error *err) {
    if (json_u64(state, "server") < OLDEST_SERVER)
        return fail(err, -EINVAL, "the database's server is older than PostgreSQL %d; upgrade it",
                    OLDEST_SERVER / 10000);
    if (!streq(json_text(state, "encoding"), "UTF8"))
        return fail(
            err, -EINVAL,
            "the database's encoding is %s; create one with `createdb --encoding=UTF8 --template=template0`",
            json_text(state, "encoding"));
    if (json_u64(state, "oldest_reader") > COUNT(versions))
        return fail(err, -EPROTO,
                    "the fleet's database has been upgraded by a newer Airlock; upgrade this one");
    return 0;
}

int migrations_apply(Postgres *database, Error *err) {
    _pg_session_ PgSession *session = NULL;
    json_auto_t *rows = NULL;
    TRY(pg_session_open(database, &session, err));
    TRY(pg_session_run(session, prologue, MIGRATION_TIMEOUT, err));
    TRY(pg_session_query(session,
                         "SELECT *, current_setting('server_version_num')::int AS server, "
                         "current_setting('server_encoding') AS encoding FROM schema_version",
                         json_array(), &rows, err));
    TRY(check_server(json_array_get(rows, 0), err));
    for (size_t done = json_u64(json_array_get(rows, 0), "version"); done < COUNT(versions); done++) {
        _free_ char *sql =
            xasprintf("%.*s; UPDATE schema_version SET version = %zu",
                      (int)(versions[done].end - versions[done].start), versions[done].start, done + 1);
        TRY(pg_session_run(session, sql, MIGRATION_TIMEOUT, err));
    }
    return pg_session_run(session, "COMMIT", MIGRATION_TIMEOUT, err);
}
