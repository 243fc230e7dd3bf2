#include "store/sandboxes.h"

#include <stdio.h>
#include <unistd.h>

#include "async/fiber.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"

#define MAX_RECORD (64 * MIB)

int store_add_sandbox(sqlite3 *database, const char *id, const char *tenant, const char *name,
                      const char *state, const json_t *spec, Error *err) {
    _buf_ Buf text = {};
    json_append(&text, spec);
    return database_query(database,
                          "INSERT INTO sandboxes (id, tenant, name, state, spec) VALUES (?1, ?2, ?3, ?4, ?5) "
                          "ON CONFLICT (id) DO UPDATE SET tenant = ?2, name = ?3, state = ?4, spec = ?5, "
                          "reason = NULL, removed = NULL",
                          json_pack("[s, s, s?, s, s]", id, tenant, name, state, buf_cstr(&text)), NULL, err);
}

int store_set_state(sqlite3 *database, const char *id, const char *state, const char *reason, Error *err) {
    /* Its variables may be private, and nothing needs them once it has gone. */
    return database_query(database,
                          "UPDATE sandboxes SET state = ?1, reason = ?2, removed = ?4, "
                          "spec = iif(?4, iif(json_valid(spec), json_remove(spec, '$.env', '$.port_secret'), "
                          "json_object('tenant', tenant)), spec) WHERE id = ?3",
                          json_pack("[s, s?, s, o?]", state, reason, id,
                                    streq(state, "removed") ? json_integer((json_int_t)clock_wall()) : NULL),
                          NULL, err);
}

int store_forget_sandbox(sqlite3 *database, const char *id, Error *err) {
    return database_query(database, "DELETE FROM sandboxes WHERE id = ?", json_pack("[s]", id), NULL, err);
}

int store_set_spec(sqlite3 *database, const char *id, const json_t *spec, Error *err) {
    _buf_ Buf text = {};
    json_append(&text, spec);
    return database_query(database, "UPDATE sandboxes SET spec = ? WHERE id = ?",
                          json_pack("[s, s]", buf_cstr(&text), id), NULL, err);
}

int store_list_sandboxes(sqlite3 *database, json_t **ret, Error *err) {
    TRY(database_query(database,
                       "SELECT id, tenant, name, state, reason, spec FROM sandboxes WHERE state != 'removed' "
                       "ORDER BY rowid",
                       NULL, ret, err));
    size_t i;
    json_t *row, *spec;
    json_array_foreach(*ret, i, row) {
        if (json_parse_stored(str_from(json_text(row, "spec")), &spec, NULL) == 0)
            json_object_set_new(row, "spec", spec);
        else
            json_object_del(row, "spec");
    }
    return 0;
}

int store_find_unknown(json_t **ret, Error *err) {
    json_auto_t *rows = NULL, *known = json_object();
    struct stat status;
    if (stat(HOME_DATABASE, &status) == 0 && status.st_size > 0)
        TRY(database_peek(HOME_DATABASE, "SELECT id FROM sandboxes WHERE json_valid(spec)", &rows, err));
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_object_set_new(known, json_text(json_array_get(rows, i), "id"), json_null());

    _strv_ Strv ids = {};
    json_t *unknown = json_array();
    list_folder(AT_FDCWD, HOME_SANDBOXES, &ids);
    for (size_t i = 0; i < ids.count; i++) {
        const Folder folder = sandbox_folder(ids.items[i]);
        if (!json_object_get(known, ids.items[i]) && !store_is_unfinished(&folder))
            json_array_append_new(unknown, json_sanitized(str_from(ids.items[i])));
    }
    *ret = json_pack("{so}", "unknown", unknown);
    return 0;
}

bool store_is_removed(sqlite3 *database, const char *id) {
    json_auto_t *rows = NULL;
    database_query(database, "SELECT id FROM sandboxes WHERE id = ? AND state = 'removed'",
                   json_pack("[s]", id), &rows, NULL);
    return json_array_size(rows) > 0;
}

int store_find_sandbox(sqlite3 *database, const char *tenant, const char *id_or_name, json_t **ret,
                       Error *err) {
    json_auto_t *rows = NULL;
    TRY(database_query_documents(
        database,
        "SELECT id, iif(json_valid(spec), spec, json_object('tenant', tenant)) AS spec "
        "FROM sandboxes WHERE tenant = ?1 AND (id = ?2 OR name = ?2) "
        "ORDER BY id = ?2 DESC, rowid DESC LIMIT 1",
        json_pack("[s, o]", tenant, json_sanitized(str_from(id_or_name))), "spec", &rows, err));
    *ret = json_incref(json_array_get(rows, 0));
    return *ret ? 0 : -ENOENT;
}

Folder sandbox_folder(const char *id) {
    return folder_at(HOME_SANDBOXES "/%s", id);
}

int store_begin_folder(const Folder *sandbox, Error *err) {
    close(TRY(folder_open(sandbox, err)));
    close(TRY(part_open(sandbox, PART_UNFINISHED, err)));
    return 0;
}

/* An empty folder is one whose maker was stopped before the mark. */
bool store_is_unfinished(const Folder *sandbox) {
    _strv_ Strv parts = {};
    return folder_has(sandbox, PART_UNFINISHED)
               ? !folder_has(sandbox, PART_RECORD)
               : list_folder(AT_FDCWD, sandbox->path, &parts) == 0 && parts.count == 0;
}

typedef struct {
    const Folder *folder;
    Str text;
    bool is_durable;
} RecordWrite;

static int write_record_now(void *argument) {
    const RecordWrite *job = argument;
    _free_ char *path = xasprintf("%s/%s", job->folder->path, part_names[PART_RECORD]),
                *draft = xasprintf("%s.new", path),
                *mark = xasprintf("%s/%s", job->folder->path, part_names[PART_UNFINISHED]);
    if (job->is_durable)
        TRY(write_file_atomically(path, job->text, 0600));
    else
        TRY(write_file(AT_FDCWD, draft, job->text, 0600) ?: rename(draft, path) < 0 ? negative_errno() : 0);
    unlink(mark);
    return 0;
}

int store_write_record(const Folder *sandbox, const json_t *spec, bool is_durable, Error *err) {
    _buf_ Buf text = {};
    json_append(&text, spec);
    int r = fiber_offload(write_record_now, &(RecordWrite){sandbox, buf_str(&text), is_durable});
    return r < 0 ? fail_code(err, r, "cannot write to %s/%s", home_path(), sandbox->path) : 0;
}

json_t *store_read_record(const Folder *sandbox) {
    _free_ char *path = xasprintf("%s/%s", sandbox->path, part_names[PART_RECORD]);
    _buf_ Buf text = {};
    json_t *spec = NULL;
    if (read_file(AT_FDCWD, path, MAX_RECORD, &text) == 0)
        json_parse_stored(buf_str(&text), &spec, NULL);
    return spec;
}

uint64_t store_disk_usage(const Folder *sandbox) {
    _free_ char *path = xasprintf("%s/%s", sandbox->path, part_names[PART_DISK]);
    struct stat status;
    return stat(path, &status) < 0 ? 0 : (uint64_t)status.st_blocks * 512;
}

int store_open_spending(const Folder *sandbox, Error *err) {
    _close_ int fd = TRY(part_open(sandbox, PART_SPENT, err));
    BudgetUsage spent;
    ssize_t n = pread(fd, &spent, sizeof(spent), 0);
    if (n == sizeof(spent) && memcmp(spent.header, BUDGET_USAGE_HEADER, sizeof(spent.header)) != 0)
        return fail(err, -EPROTO, "the sandbox's spending was written by a newer Airlock; upgrade this one");
    int r = n == sizeof(spent)
                ? 0
                : write_all(fd, (Str){(const char *)&(BudgetUsage){BUDGET_USAGE_HEADER}, sizeof(spent)});
    return r < 0 ? fail_code(err, r, "cannot make the sandbox's files in %s", home_path()) : fd_take(&fd);
}

BudgetUsage store_read_spending(const Folder *sandbox) {
    _free_ char *path = xasprintf("%s/%s", sandbox->path, part_names[PART_SPENT]);
    _close_ int fd = open_at(AT_FDCWD, path, O_RDONLY, 0);
    BudgetUsage spent;
    return pread(fd, &spent, sizeof(spent), 0) == sizeof(spent) ? spent : (BudgetUsage){};
}
