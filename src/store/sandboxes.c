#include "store/sandboxes.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/home.h"

int store_add_sandbox(sqlite3 *database, const char *id, const char *tenant, const char *name,
                      const char *state, const json_t *spec, Error *err) {
    _buf_ Buf text = {};
    json_append(&text, spec);
    return database_query(database,
                          "INSERT INTO sandboxes (id, tenant, name, state, spec) VALUES (?, ?, ?, ?, ?)",
                          json_pack("[s, s, s?, s, s]", id, tenant, name, state, buf_cstr(&text)), NULL, err);
}

int store_set_state(sqlite3 *database, const char *id, const char *state, const char *reason, Error *err) {
    /* Its variables may be private, and nothing needs them once it has gone. */
    return database_query(database,
                          "UPDATE sandboxes SET state = ?1, reason = ?2, removed = ?4, "
                          "spec = iif(?4, json_remove(spec, '$.env', '$.port_secret'), spec) WHERE id = ?3",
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

static int query_sandboxes(sqlite3 *database, const char *sql, json_t *parameters, json_t **ret, Error *err) {
    return database_query_documents(database, sql, parameters, "spec", ret, err);
}

int store_list_sandboxes(sqlite3 *database, json_t **ret, Error *err) {
    return query_sandboxes(
        database, "SELECT id, state, reason, spec FROM sandboxes WHERE state != 'removed' ORDER BY rowid",
        NULL, ret, err);
}

int store_find_sandbox(sqlite3 *database, const char *tenant, const char *id_or_name, json_t **ret,
                       Error *err) {
    json_auto_t *rows = NULL;
    TRY(query_sandboxes(database,
                        "SELECT id, spec FROM sandboxes WHERE tenant = ?1 AND (id = ?2 OR name = ?2) "
                        "ORDER BY id = ?2 DESC, rowid DESC LIMIT 1",
                        json_pack("[s, o]", tenant, json_sanitized(str_from(id_or_name))), &rows, err));
    *ret = json_incref(json_array_get(rows, 0));
    return *ret ? 0 : -ENOENT;
}

int store_find_longest_removed(sqlite3 *database, json_t **ret, Error *err) {
    json_auto_t *rows = NULL;
    TRY(database_query(database,
                       "SELECT id, removed FROM sandboxes WHERE removed IS NOT NULL ORDER BY removed LIMIT 1",
                       NULL, &rows, err));
    *ret = json_incref(json_array_get(rows, 0));
    return 0;
}

Folder sandbox_folder(const char *id) {
    return folder_at(HOME_SANDBOXES "/%s", id);
}

uint64_t store_disk_usage(const Folder *sandbox) {
    _free_ char *path = xasprintf("%s/%s", sandbox->path, part_names[PART_DISK]);
    struct stat status;
    return stat(path, &status) < 0 ? 0 : (uint64_t)status.st_blocks * 512;
}

int store_open_spending(const Folder *sandbox, Error *err) {
    _close_ int fd = TRY(part_open(sandbox, PART_SPENT, err));
    Spending spent;
    ssize_t n = pread(fd, &spent, sizeof(spent), 0);
    if (n == sizeof(spent) && memcmp(spent.header, SPENDING_HEADER, sizeof(spent.header)) != 0)
        return fail(err, -EPROTO, "the sandbox's spending was written by a newer Airlock; upgrade this one");
    int r = n == sizeof(spent)
                ? 0
                : write_all(fd, (Str){(const char *)&(Spending){SPENDING_HEADER}, sizeof(spent)});
    return r < 0 ? fail_code(err, r, "cannot make the sandbox's files in %s", home_path()) : fd_take(&fd);
}

Spending store_read_spending(const Folder *sandbox) {
    _free_ char *path = xasprintf("%s/%s", sandbox->path, part_names[PART_SPENT]);
    _close_ int fd = open_at(AT_FDCWD, path, O_RDONLY, 0);
    Spending spent;
    return pread(fd, &spent, sizeof(spent), 0) == sizeof(spent) ? spent : (Spending){};
}
