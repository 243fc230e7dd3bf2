#include "control/process/vault_files.h"

#include "async/fiber.h"
#include "crypto/primitives.h"
#include "vault/files.h"

#define LOCK_TIMEOUT (30 * SEC)
#define REFRESH_TIME (2 * MINUTE) /* longer than a request for a token can take */
#define REFRESH_POLL (100 * MSEC)

static struct {
    Postgres *database;
    PgSession *lock; /* the session that holds it, or NULL */
    Lock writing;
    json_int_t id;
} shared;

/* [folder, name], and `more` unless that is NULL. */
static json_t *split(const char *path, json_t *more) {
    const char *slash = strrchr(path, '/');
    return json_pack("[s%, s, o*]", path, (size_t)(slash - path), slash + 1, more);
}

static int read_file(const char *path, Buf *out, Error *err) {
    json_auto_t *row = NULL;
    if (!TRY(pg_query_row(shared.database, "SELECT content FROM files WHERE folder = $1 AND name = $2",
                          split(path, NULL), &row, err)))
        return fail(err, -ENOENT, "the fleet's database has no %s", path);
    buf_append(out, json_str(json_object_get(row, "content")));
    return 0;
}

/* It goes through the lock's session, so it fails if the lock has been lost. Returns whether there was such a
 * file. */
static int put_file(const char *path, json_t *content, Error *err) {
    static const char sql[] = "SELECT put_vault_file($1, $2, $3) AS existed";
    json_auto_t *rows = NULL;
    _locked_ Lock *held = lock_hold(&shared.writing);
    TRY(shared.lock ? pg_session_query(shared.lock, sql, split(path, content), &rows, err)
                    : pg_query(shared.database, sql, split(path, content), &rows, err));
    return json_flag(json_array_get(rows, 0), "existed");
}

static int remove_file(const char *path, Error *err) {
    return TRY(put_file(path, json_null(), err)) ? 0
                                                 : fail(err, -ENOENT, "the fleet's database has no %s", path);
}

static int write_file(const char *path, Str bytes, Error *err) {
    return MIN(put_file(path, pg_bytes(bytes), err), 0);
}

/* '0' is the character after '/'. */
static int list_files(const char *folder, Strv *names, Error *err) {
    json_auto_t *rows = NULL;
    TRY(pg_query(shared.database,
                 "SELECT name FROM files WHERE folder = $1 UNION SELECT split_part(substr(folder, length($1) "
                 "+ 2), '/', 1) FROM files "
                 "WHERE folder > $1 || '/' AND folder < $1 || '0' ORDER BY 1",
                 json_pack("[s]", folder), &rows, err));
    for (size_t i = 0; i < json_array_size(rows); i++)
        strv_add(names, str_from(json_text(json_array_get(rows, i), "name")));
    return 0;
}

static void touch(const char *path) {
    pg_query(shared.database,
             "INSERT INTO files (folder, name, content) VALUES ($1, $2, now_usec()::text::bytea) "
             "ON CONFLICT (folder, name) DO UPDATE SET content = excluded.content",
             split(path, NULL), NULL, NULL);
}

static usec_t touched(const char *path) {
    _buf_ Buf text = {};
    read_file(path, &text, NULL);
    return str_number_after(buf_str(&text), STR(""));
}

static int lock(Error *err) {
    _pg_session_ PgSession *session = NULL;
    TRY(pg_session_open(shared.database, &session, err));
    TRY(pg_session_run(session, "SELECT pg_advisory_lock(hashtext('airlock'), hashtext('vault'))",
                       LOCK_TIMEOUT, err));
    shared.lock = TAKE(session);
    return 0;
}

static void unlock(void) {
    _locked_ Lock *held = lock_hold(&shared.writing);
    pg_session_close(TAKE(shared.lock));
}

static int begin_refresh(const char *version, Error *err) {
    while (!TRY(pg_query_row(
        shared.database,
        "INSERT INTO refreshes AS r VALUES ($1, $2, now_usec() + $3) ON CONFLICT (secret) DO UPDATE "
        "SET holder = $2, expires = excluded.expires WHERE r.expires < now_usec() OR r.holder = $2 RETURNING "
        "holder",
        json_pack("[s, I, I]", version, shared.id, (json_int_t)REFRESH_TIME), NULL, err)))
        TRY(fiber_sleep(REFRESH_POLL));
    return 0;
}

static void end_refresh(const char *version) {
    pg_query(shared.database, "DELETE FROM refreshes WHERE secret = $1 AND holder = $2",
             json_pack("[s, I]", version, shared.id), NULL, NULL);
}

void vault_files_use_database(Postgres *database) {
    static const VaultFiles files = {read_file, remove_file, write_file, list_files,    touch,
                                     touched,   lock,        unlock,     begin_refresh, end_refresh};
    shared.database = database;
    shared.id = (json_int_t)(random_u64() >> 1);
    vault_files = &files;
}
