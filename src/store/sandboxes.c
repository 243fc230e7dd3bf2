#include "store/sandboxes.h"

#include <stdio.h>
#include <unistd.h>

#include "async/fiber.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "store/collector.h"
#include "store/layout.h"
#include "store/snapshot_cache.h"

#define MAX_RECORD (64 * MIB)

enum {
    ROWS_AT_ONCE = 64
};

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
    /* A removed sandbox's environment may hold private values, and nothing needs them any more. */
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

int store_list_sandboxes(sqlite3 *database, json_int_t *cursor, json_t **page, Error *err) {
    json_decref(TAKE(*page));
    TRY(database_query(database,
                       "SELECT rowid, id, tenant, name, state, reason, spec FROM sandboxes "
                       "WHERE rowid > ? AND state != 'removed' ORDER BY rowid LIMIT ?",
                       json_pack("[I, i]", *cursor, ROWS_AT_ONCE), page, err));
    size_t i;
    json_t *row, *spec;
    json_array_foreach(*page, i, row) {
        *cursor = json_integer_value(json_object_get(row, "rowid"));
        if (json_parse_stored(str_from(json_text(row, "spec")), &spec, NULL) == 0)
            json_object_set_new(row, "spec", spec);
        else
            json_object_del(row, "spec");
    }
    return json_array_size(*page) > 0;
}

int store_list_removed(sqlite3 *database, json_t **ret, Error *err) {
    return database_query_documents(
        database, "SELECT id, spec FROM sandboxes WHERE state = 'removed' AND json_valid(spec)", NULL, "spec",
        ret, err);
}

int store_find_unknown(json_t **ret, Error *err) {
    json_auto_t *rows = NULL, *known = json_object();
    struct stat status;
    if (stat(DATABASE_PATH, &status) == 0 && status.st_size > 0)
        TRY(database_peek(DATABASE_PATH, "SELECT id FROM sandboxes WHERE json_valid(spec)", &rows, err));
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_object_set_new(known, json_text(json_array_get(rows, i), "id"), json_null());

    _strv_ Strv ids = {};
    json_t *unknown = json_array();
    store_list_sandbox_folders(&ids);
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
    return folder_at(STATE_SANDBOXES "/%s", id);
}

static const char *id_of(const Folder *sandbox) {
    return strrchr(sandbox->path, '/') + 1;
}

Folder sandbox_new_work_folder(const Folder *sandbox) {
    return folder_at(WORK_SANDBOXES "/%s", id_of(sandbox));
}

Folder sandbox_work_folder(const Folder *sandbox) {
    return folder_has(sandbox, PART_DISK) ? *sandbox : sandbox_new_work_folder(sandbox);
}

Folder sandbox_last_snapshot(const Folder *sandbox) {
    return folder_at(WORK_SANDBOXES "/%s/last", id_of(sandbox));
}

int sandbox_begin_snapshot(const Folder *sandbox, Folder *ret, Error *err) {
    const Folder work = sandbox_new_work_folder(sandbox);
    close(TRY(folder_open(&work, err)));
    return work_draft_new(ret, err);
}

int store_remove_guest(const Folder *sandbox, Error *err) {
    const Folder work = sandbox_new_work_folder(sandbox);
    TRY(folder_remove(&work, err));
    return part_remove(sandbox, PART_DISK, err);
}

int store_remove_folders(const Folder *sandbox, Error *err) {
    snapshot_cache_remove(id_of(sandbox));
    TRY(store_remove_guest(sandbox, err));
    TRY(folder_remove(sandbox, err));
    collector_request();
    return 0;
}

void store_list_sandbox_folders(Strv *ids) {
    _strv_ Strv guests = {};
    list_folder(AT_FDCWD, STATE_SANDBOXES, ids);
    if (list_folder(AT_FDCWD, WORK_SANDBOXES, &guests) == 0 && guests.count > 0)
        strv_extend(ids, (const char *const *)guests.items);
}

int store_begin_folder(const Folder *sandbox, Error *err) {
    close(TRY(folder_open(sandbox, err)));
    close(TRY(part_open(sandbox, PART_UNFINISHED, err)));
    return 0;
}

/* An empty folder counts too: the server died before it could create PART_UNFINISHED. */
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
    const Folder record = part_path(job->folder, PART_RECORD), draft = folder_at("%s.new", record.path);
    if (job->is_durable)
        TRY(write_file_atomically(record.path, job->text, 0600));
    else
        TRY(write_file(AT_FDCWD, draft.path, job->text, 0600)
                ?: rename(draft.path, record.path) < 0 ? negative_errno()
                                                       : 0);
    unlink(part_path(job->folder, PART_UNFINISHED).path);
    return 0;
}

int store_write_record(const Folder *sandbox, const json_t *spec, bool is_durable, Error *err) {
    _buf_ Buf text = {};
    json_append(&text, spec);
    int r = fiber_offload(write_record_now, &(RecordWrite){sandbox, buf_str(&text), is_durable});
    return r < 0 ? fail_code(err, r, "cannot write to %s/%s", home_path(), sandbox->path) : 0;
}

json_t *store_read_record(const Folder *sandbox) {
    _buf_ Buf text = {};
    json_t *spec = NULL;
    if (read_file(AT_FDCWD, part_path(sandbox, PART_RECORD).path, MAX_RECORD, &text) == 0)
        json_parse_stored(buf_str(&text), &spec, NULL);
    return spec;
}

uint64_t store_disk_usage(const Folder *sandbox) {
    const Folder work = sandbox_work_folder(sandbox);
    return (uint64_t)part_stat(&work, PART_DISK).st_blocks * 512;
}

int store_open_budget_usage(const Folder *sandbox, Error *err) {
    _close_ int fd = TRY(part_open(sandbox, PART_SPENT, err));
    BudgetUsage spent;
    ssize_t n = pread(fd, &spent, sizeof(spent), 0);
    if (n == sizeof(spent) && memcmp(spent.header, BUDGET_USAGE_HEADER, sizeof(spent.header)) != 0)
        return fail(err, -EPROTO,
                    "the sandbox's budget file was written by a newer Airlock; upgrade this one");
    int r = n == sizeof(spent)
                ? 0
                : write_all(fd, (Str){(const char *)&(BudgetUsage){BUDGET_USAGE_HEADER}, sizeof(spent)});
    return r < 0 ? fail_code(err, r, "cannot make the sandbox's files in %s", home_path()) : fd_take(&fd);
}

BudgetUsage store_read_budget_usage(const Folder *sandbox) {
    _close_ int fd = part_open_readonly(sandbox, PART_SPENT);
    LeasedBudget budget = {};
    if (pread(fd, &budget, sizeof(budget), 0) < (ssize_t)sizeof(BudgetUsage))
        return (BudgetUsage){};
    for (BudgetItem item = 0; item < BUDGET_COUNT; item++)
        budget.spent.of[item] += budget.elsewhere[item];
    return budget.spent;
}
