#include "store/keys.h"

#include "base/clock.h"
#include "base/crypto.h"

#define COLUMNS "id, tenant, name, role, created, policy"

enum {
    MAX_PER_TENANT = 10000
};

static int query_one(sqlite3 *database, const char *sql, json_t *parameters, json_t **row, Error *err) {
    json_auto_t *rows = NULL;
    TRY(database_query_documents(database, sql, parameters, "policy", &rows, err));
    *row = json_incref(json_array_get(rows, 0));
    return *row ? 0 : -ENOENT;
}

int store_add_key(sqlite3 *database, const char *tenant, const char *name, const char *role,
                  const json_t *policy, Buf *secret, json_t **row, Error *err) {
    _buf_ Buf policy_text = {};
    if (policy)
        json_append(&policy_text, policy);
    buf_printf(secret, KEY_PREFIX "%s", random_hex(24).text);
    int r = query_one(database,
                      "INSERT OR IGNORE INTO keys (hash, " COLUMNS ") SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7 "
                      "WHERE (SELECT count(*) FROM keys WHERE tenant = ?3) < ?8 RETURNING " COLUMNS,
                      json_pack("[s, s, s, s, s, s, s?, i]", sha256(buf_str(secret)).hex, random_hex(6).text,
                                tenant, name, role, timestamp_now().text,
                                policy ? buf_cstr(&policy_text) : NULL, MAX_PER_TENANT),
                      row, err);
    if (r == -ENOENT)
        return fail(err, -EEXIST, "the tenant has a key \"%s\" already, or %d keys; remove one first", name,
                    MAX_PER_TENANT);
    return r < 0 ? r : database_flush(database, err);
}

int store_find_key(sqlite3 *database, Str secret, json_t **row, Error *err) {
    return query_one(database, "SELECT " COLUMNS " FROM keys WHERE hash = ?",
                     json_pack("[s]", sha256(secret).hex), row, err);
}

bool store_has_key(sqlite3 *database, const char *id) {
    json_auto_t *row = NULL;
    return query_one(database, "SELECT id FROM keys WHERE id = ?", json_pack("[s]", id), &row, NULL) == 0;
}

int store_remove_key(sqlite3 *database, const char *tenant, const char *name, json_t **row, Error *err) {
    TRY(query_one(database, "DELETE FROM keys WHERE tenant = ? AND name = ? RETURNING " COLUMNS,
                  json_pack("[s, s]", tenant, name), row, err));
    return database_flush(database, err);
}

int store_list_keys(sqlite3 *database, const char *tenant, json_t **rows, Error *err) {
    return database_query_documents(database, "SELECT " COLUMNS " FROM keys WHERE ?1 IS NULL OR tenant = ?1",
                                    json_pack("[s?]", tenant), "policy", rows, err);
}
