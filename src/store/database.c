#include "store/database.h"

#include <stdio.h>

#include "async/fiber.h"
#include "async/flush.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"

/* Entry N migrates a database from version N to N + 1. Never edit one that has been released. */
static const char *const migrations[] = {
    "CREATE TABLE sandboxes ("
    "  id TEXT NOT NULL UNIQUE,"
    "  tenant TEXT NOT NULL,"
    "  name TEXT,"
    "  state TEXT NOT NULL,"
    "  reason TEXT,"
    "  spec TEXT NOT NULL,"
    "  removed INTEGER,"
    "  audit_count INTEGER NOT NULL DEFAULT 0,"
    "  audit_length INTEGER NOT NULL DEFAULT 0,"
    "  audit_hash TEXT NOT NULL DEFAULT '');"
    "CREATE INDEX sandboxes_by_removal ON sandboxes (removed) WHERE removed IS NOT NULL;"
    "CREATE INDEX sandboxes_by_name ON sandboxes (tenant, name);"
    "CREATE INDEX sandboxes_present ON sandboxes (state) WHERE state != 'removed';"
    "CREATE TABLE keys ("
    "  hash TEXT NOT NULL UNIQUE,"
    "  id TEXT NOT NULL UNIQUE,"
    "  tenant TEXT NOT NULL,"
    "  name TEXT NOT NULL,"
    "  role TEXT NOT NULL,"
    "  created TEXT NOT NULL,"
    "  policy TEXT,"
    "  UNIQUE (tenant, name));",

    "ALTER TABLE keys ADD COLUMN expires TEXT;"
    "ALTER TABLE keys ADD COLUMN makers TEXT;"
    "CREATE INDEX keys_by_expiry ON keys (expires) WHERE expires IS NOT NULL;",

    /* service/oversight/backend.h describes these tables. */
    "ALTER TABLE keys ADD COLUMN person TEXT;"
    "ALTER TABLE keys ADD COLUMN last_used TEXT;"
    "CREATE TABLE feed ("
    "  position INTEGER PRIMARY KEY AUTOINCREMENT,"
    "  time INTEGER NOT NULL DEFAULT (CAST((julianday('now') - 2440587.5) * 86400000 + 1 AS INTEGER) * 1000),"
    "  tenant TEXT NOT NULL,"
    "  sandbox TEXT NOT NULL,"
    "  count INTEGER NOT NULL,"
    "  length INTEGER NOT NULL,"
    "  hash TEXT NOT NULL,"
    "  end INTEGER NOT NULL);"
    "CREATE INDEX feed_by_tenant ON feed (tenant);"
    "CREATE INDEX feed_by_sandbox ON feed (sandbox);"
    "INSERT INTO feed (tenant, sandbox, count, length, hash, end)"
    "  SELECT tenant, id, 0, 0, '', audit_count FROM sandboxes WHERE audit_count > 0 ORDER BY rowid;"
    "CREATE TRIGGER enter_records AFTER UPDATE OF audit_count ON sandboxes WHEN new.audit_count > "
    "old.audit_count BEGIN"
    "  INSERT INTO feed (tenant, sandbox, count, length, hash, end)"
    "  VALUES (new.tenant, new.id, old.audit_count, old.audit_length, old.audit_hash, new.audit_count); END;"
    "CREATE TRIGGER forget_records AFTER DELETE ON sandboxes BEGIN DELETE FROM feed WHERE sandbox = old.id; "
    "END;"
    "CREATE TABLE admin_log ("
    "  tenant TEXT NOT NULL,"
    "  count INTEGER NOT NULL,"
    "  hash TEXT NOT NULL,"
    "  hash_after TEXT NOT NULL,"
    "  record TEXT NOT NULL,"
    "  PRIMARY KEY (tenant, count));"
    "CREATE TRIGGER enter_act AFTER INSERT ON admin_log BEGIN"
    "  INSERT INTO feed (tenant, sandbox, count, length, hash, end)"
    "  VALUES (new.tenant, '', new.count, 0, new.hash, new.count + 1); END;"
    "CREATE TABLE subscriptions ("
    "  id TEXT NOT NULL UNIQUE,"
    "  tenant TEXT NOT NULL,"
    "  name TEXT NOT NULL,"
    "  settings TEXT NOT NULL,"
    "  progress TEXT NOT NULL,"
    "  UNIQUE (tenant, name));"
    "CREATE TABLE spans (id INTEGER PRIMARY KEY AUTOINCREMENT, spans TEXT NOT NULL);",
};

enum {
    COPY_STEP_PAGES = 1024
};

static Lock queue;

DEFINE_CLEANUP(sqlite3 *, database_close)
DEFINE_CLEANUP(sqlite3_stmt *, sqlite3_finalize)

static int failure(sqlite3 *database, Error *err) {
    if (sqlite3_errcode(database) == SQLITE_FULL || sqlite3_system_errno(database) == ENOSPC)
        return fail_code(err, -ENOSPC, "cannot write to %s", home_path());
    bool is_damaged =
        sqlite3_errcode(database) == SQLITE_CORRUPT || sqlite3_errcode(database) == SQLITE_NOTADB;
    return fail(err, -EIO, "cannot use %s/" DATABASE_PATH ": %s%s", home_path(), sqlite3_errmsg(database),
                is_damaged ? "; put a good copy back, or move it away and run `sudo airlock recover`" : "");
}

static json_t *read_row(sqlite3_stmt *statement) {
    json_t *row = json_object();
    for (int i = 0; i < sqlite3_column_count(statement); i++) {
        const char *name = sqlite3_column_name(statement, i);
        if (sqlite3_column_type(statement, i) == SQLITE_INTEGER)
            json_object_set_new(row, name, json_integer(sqlite3_column_int64(statement, i)));
        else if (sqlite3_column_type(statement, i) == SQLITE_TEXT)
            json_object_set_new(row, name, json_string((const char *)sqlite3_column_text(statement, i)));
    }
    return row;
}

typedef struct {
    sqlite3 *database;
    const char *sql;
    const json_t *values;
    json_t *rows;
    Error *err;
} Query;

static int run_query(void *argument) {
    const Query *query = argument;
    _cleanup_(sqlite3_finalizep) sqlite3_stmt *statement = NULL;
    if (sqlite3_prepare_v2(query->database, query->sql, -1, &statement, NULL) != SQLITE_OK)
        return failure(query->database, query->err);

    size_t i;
    const json_t *value;
    json_array_foreach(query->values, i, value) {
        if (json_is_string(value))
            sqlite3_bind_text(statement, (int)i + 1, json_string_value(value), -1, SQLITE_STATIC);
        else if (json_is_integer(value))
            sqlite3_bind_int64(statement, (int)i + 1, json_integer_value(value));
    }

    int status;
    while ((status = sqlite3_step(statement)) == SQLITE_ROW)
        json_array_append_new(query->rows, read_row(statement));
    return status == SQLITE_DONE ? 0 : failure(query->database, query->err);
}

int database_query(sqlite3 *database, const char *sql, json_t *parameters, json_t **rows, Error *err) {
    json_auto_t *values = parameters, *found = json_array();
    Error why = {"cannot start a thread for the database; try again"};
    int r = fiber_offload_in_order(&queue, run_query, &(Query){database, sql, values, found, &why});
    if (r < 0)
        return fail(err, r, "%s", why.message);
    if (rows)
        *rows = TAKE(found);
    return 0;
}

int database_query_documents(sqlite3 *database, const char *sql, json_t *parameters, const char *column,
                             json_t **ret, Error *err) {
    json_auto_t *rows = NULL;
    TRY(database_query(database, sql, parameters, &rows, err));
    size_t i;
    json_t *row, *document;
    json_array_foreach(rows, i, row) {
        if (!json_object_get(row, column))
            continue;
        if (json_parse_stored(str_from(json_text(row, column)), &document, NULL) < 0)
            return fail(err, -EIO, "%s/" DATABASE_PATH " is damaged; restore it from a backup", home_path());
        json_object_set_new(row, column, document);
    }
    *ret = TAKE(rows);
    return 0;
}

int database_flush(sqlite3 *database, Error *err) {
    _free_ char *log = xasprintf("%s-wal", sqlite3_db_filename(database, "main"));
    int r = flush_path(log);
    return r < 0 ? fail_code(err, r, "cannot write to %s", home_path()) : 0;
}

static int run_script(sqlite3 *database, const char *sql, Error *err) {
    return sqlite3_exec(database, sql, NULL, NULL, NULL) == SQLITE_OK ? 0 : failure(database, err);
}

static int migrate(sqlite3 *database, Error *err) {
    json_auto_t *rows = NULL;
    TRY(run_script(database, "PRAGMA locking_mode = EXCLUSIVE", err));
    TRY(database_query(database, "PRAGMA user_version", NULL, &rows, err));
    size_t version = (size_t)json_integer_value(json_object_get(json_array_get(rows, 0), "user_version"));
    if (version > COUNT(migrations))
        return fail(err, -EPROTO, "%s/" DATABASE_PATH " was written by a newer Airlock; upgrade this one",
                    home_path());

    TRY(run_script(
        database, "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY", err));
    for (; version < COUNT(migrations); version++) {
        _free_ char *script =
            xasprintf("BEGIN; %s PRAGMA user_version = %zu; COMMIT", migrations[version], version + 1);
        TRY(run_script(database, script, err));
    }
    return 0;
}

static int keep_path(sqlite3_vfs *vfs, const char *path, int size, char *out) {
    return str_copy(out, (size_t)size, str_from(path)) ? SQLITE_OK : SQLITE_CANTOPEN;
}

/* SQLite normally makes paths absolute, but the server's uid may have no access to the folders above the
 * home. This VFS keeps them relative. */
static const char *relative_vfs(void) {
    static sqlite3_vfs vfs;
    if (!vfs.zName) {
        vfs = *sqlite3_vfs_find(NULL);
        vfs.zName = "relative";
        vfs.xFullPathname = keep_path;
        sqlite3_vfs_register(&vfs, false);
    }
    return vfs.zName;
}

/* SQLite deletes a write-ahead log whose database is missing, though it may hold the latest records. */
static void set_orphaned_log_aside(const char *path) {
    _free_ char *log = xasprintf("%s-wal", path), *aside = xasprintf("%s-wal.orphaned", path);
    struct stat status;
    if ((stat(path, &status) < 0 || status.st_size == 0) && rename(log, aside) == 0)
        log_line("%s/%s is missing or empty, so its write-ahead log is now %s", home_path(), path, aside);
}

int database_open(const char *path, sqlite3 **ret, Error *err) {
    _cleanup_(database_closep) sqlite3 *database = NULL;
    set_orphaned_log_aside(path);
    if (sqlite3_open_v2(path, &database, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, relative_vfs()) !=
        SQLITE_OK)
        return failure(database, err);
    TRY(migrate(database, err));
    *ret = TAKE(database);
    return 0;
}

typedef struct {
    sqlite3 *from, *to;
    const char *path;
    sqlite3_backup *backup;
    Error *err;
} Copy;

/* Returns 1 if there is more. What is written between two steps reaches the copy too. */
static int copy_step(void *argument) {
    Copy *copy = argument;
    if (!copy->to && (sqlite3_open_v2(copy->path, &copy->to, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE,
                                      relative_vfs()) != SQLITE_OK ||
                      sqlite3_exec(copy->to, "PRAGMA synchronous = OFF", NULL, NULL, NULL) != SQLITE_OK ||
                      !(copy->backup = sqlite3_backup_init(copy->to, "main", copy->from, "main"))))
        return failure(copy->to, copy->err);
    int status = sqlite3_backup_step(copy->backup, COPY_STEP_PAGES);
    if (status == SQLITE_OK)
        return 1;
    sqlite3_backup_finish(TAKE(copy->backup));
    return status == SQLITE_DONE ? 0 : failure(copy->to, copy->err);
}

static int end_copy(void *argument) {
    const Copy *copy = argument;
    sqlite3_backup_finish(copy->backup);
    database_close(copy->to);
    return 0;
}

int database_copy(sqlite3 *database, const char *path, Error *err) {
    Copy copy = {database, .path = path, .err = err};
    int r;
    while ((r = fiber_offload_in_order(&queue, copy_step, &copy)) > 0) {
    }
    fiber_offload_in_order(&queue, end_copy, &copy);
    return r;
}

int database_peek(const char *path, const char *sql, json_t **rows, Error *err) {
    _cleanup_(database_closep) sqlite3 *database = NULL;
    _free_ char *uri = xasprintf("file:%s?immutable=1", path);
    if (sqlite3_open_v2(uri, &database, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, relative_vfs()) != SQLITE_OK)
        return failure(database, err);
    json_auto_t *found = json_array();
    TRY(run_query(&(Query){database, sql, NULL, found, err}));
    *rows = TAKE(found);
    return 0;
}

bool database_was_left_open(void) {
    return path_exists(DATABASE_PATH "-wal") && path_exists(DATABASE_PATH);
}

void database_close(sqlite3 *database) {
    sqlite3_close(database);
}
