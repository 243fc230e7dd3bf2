#include "store/api_keys.h"

#include "crypto/primitives.h"
#include "protocol/api_key.h"

#define COLUMNS "id, tenant, name, role, created, policy, expires, makers, person, last_used"

/* Timestamps have one form, so they compare as text: 19 characters up to the seconds, then a dot, the
 * milliseconds and a Z. */
#define EXPIRY_SECONDS "strftime('%s', substr(expires, 1, 19))"
#define HAS_EXPIRY                                                                                 \
    "(typeof(expires) = 'text' AND expires GLOB '*:??.[0-9][0-9][0-9]Z' AND length(expires) = 24 " \
    "AND " EXPIRY_SECONDS " IS NOT NULL)"
#define HAS_EXPIRED "(expires <= ? AND " HAS_EXPIRY ")"
#define NOT_EXPIRED HAS_EXPIRED " IS NOT TRUE"

/* A result row omits any value that has the wrong type, so the query also counts how many values there
 * should be. Do not use this with RETURNING, where SQLite 3.40 evaluates IS NULL wrongly. */
#define ROW                                                                                               \
    COLUMNS ", 5 + (policy IS NOT NULL) + (expires IS NOT NULL) + (makers IS NOT NULL) + (person IS NOT " \
            "NULL) + (last_used IS NOT NULL) AS count, expires "                                          \
            "IS NULL OR " HAS_EXPIRY " AS expiry_is_valid"

enum {
    MAX_MAKERS = 100
};

static json_int_t take_number(json_t *row, const char *column) {
    json_int_t number = json_integer_value(json_object_get(row, column));
    json_object_del(row, column);
    return number;
}

/* Turns what ROW selects into a key's row. */
static void decode_row(json_t *row) {
    size_t count = (size_t)take_number(row, "count");
    bool is_valid = take_number(row, "expiry_is_valid") && json_object_size(row) == count;
    json_t *policy = NULL;
    if (json_object_get(row, "policy"))
        is_valid &= json_parse_stored(str_from(json_text(row, "policy")), &policy, NULL) == 0;
    json_object_del(row, "policy");
    json_object_update_new(
        row, json_pack("{so*, so*}", "policy", policy, "damaged", is_valid ? NULL : json_true()));
    json_object_update_missing_new(row, json_pack("{ss}", "name", json_text(row, "id")));
}

static int query(sqlite3 *database, const char *sql, json_t *parameters, json_t **rows, Error *err) {
    TRY(database_query(database, sql, parameters, rows, err));
    for (size_t i = 0; i < json_array_size(*rows); i++)
        decode_row(json_array_get(*rows, i));
    return 0;
}

static int query_one(sqlite3 *database, const char *sql, json_t *parameters, json_t **row, Error *err) {
    json_auto_t *rows = NULL;
    TRY(query(database, sql, parameters, &rows, err));
    *row = json_incref(json_array_get(rows, 0));
    return *row ? 0 : -ENOENT;
}

static int list_makers(const json_t *maker, Buf *out, Error *err) {
    size_t count = 1;
    buf_append(out, str_from(json_text(maker, "id")));
    for (Str rest = str_from(json_text(maker, "makers")), id; str_next(&rest, ' ', &id); count++)
        buf_printf(out, " %.*s", STR_ARG(id));
    if (count > MAX_MAKERS)
        return fail(
            err, ERR_LIMIT_REACHED,
            "this key is the last of %d that each made the next; make the new key with an earlier one, "
            "or on the server's socket",
            MAX_MAKERS + 1);
    return 0;
}

/* A key expires no later than its maker. Otherwise a key could outlive its expiry by creating another. */
static json_t *choose_expiry(const KeyRequest *request, usec_t now) {
    json_t *latest = json_object_get(request->maker, "expires");
    Timestamp wanted = timestamp_of(now + request->ttl);
    if (request->ttl && (!latest || strcmp(wanted.text, json_string_value(latest)) < 0))
        return json_string(wanted.text);
    return json_incref(latest);
}

int key_make(const KeyRequest *request, Buf *secret, json_t **row, Error *err) {
    _buf_ Buf makers = {};
    usec_t now = clock_wall();
    if (request->maker)
        TRY(list_makers(request->maker, &makers, err));
    buf_printf(secret, KEY_PREFIX "%s", random_hex(24).text);
    *row =
        json_pack("{ss, ss, ss, ss, ss, sO*, so*, ss*, ss*}", "id", request->id ?: random_hex(6).text,
                  "tenant", request->tenant, "name", request->name, "role", request->role, "created",
                  timestamp_of(now).text, "policy", request->policy, "expires", choose_expiry(request, now),
                  "makers", request->maker ? buf_cstr(&makers) : NULL, "person", request->person);
    return 0;
}

int key_cannot_be_added(const char *name, Error *err) {
    return fail(err, -EEXIST, "the tenant has a key \"%s\" already, or %d keys; remove one first", name,
                MAX_KEYS_PER_TENANT);
}

int store_add_key(sqlite3 *database, const KeyRequest *request, Buf *secret, json_t **row, Error *err) {
    json_auto_t *made = NULL, *added = NULL;
    _buf_ Buf policy = {};
    TRY(key_make(request, secret, &made, err));
    if (request->policy)
        json_append(&policy, request->policy);
    TRY(database_query(
        database,
        "INSERT OR IGNORE INTO keys (hash, " COLUMNS ") SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?11, NULL "
        "WHERE (SELECT count(*) FROM keys WHERE tenant = ?3) < ?10 "
        "ON CONFLICT (id) DO UPDATE SET hash = ?1, role = ?5, policy = ?7, expires = ?8, person = ?11 WHERE "
        "person IS NOT NULL AND tenant = ?3 "
        "RETURNING id",
        json_pack("[s, s, s, s, s, s, s?, O?, O?, i, s?]", sha256(buf_str(secret)).hex, json_text(made, "id"),
                  request->tenant, request->name, request->role, json_text(made, "created"),
                  request->policy ? buf_cstr(&policy) : NULL, json_object_get(made, "expires"),
                  json_object_get(made, "makers"), MAX_KEYS_PER_TENANT, request->person),
        &added, err));
    if (json_array_size(added) == 0)
        return key_cannot_be_added(request->name, err);
    TRY(database_flush(database, err));
    *row = TAKE(made);
    return 0;
}

int store_find_key(sqlite3 *database, Str secret, json_t **row, Error *err) {
    json_auto_t *found = NULL;
    TRY(query_one(database, "SELECT " ROW " FROM keys WHERE hash = ? AND " NOT_EXPIRED,
                  json_pack("[s, s]", sha256(secret).hex, timestamp_now().text), &found, err));
    if (json_object_get(found, "damaged"))
        return fail(err, ERR_UNAUTHENTICATED,
                    "the server's record of that API key is damaged; ask an admin to replace the key");
    *row = TAKE(found);
    return 0;
}

int store_get_key(sqlite3 *database, const char *id, json_t **row) {
    json_auto_t *found = NULL;
    TRY(query_one(database, "SELECT " ROW " FROM keys WHERE id = ? AND " NOT_EXPIRED,
                  json_pack("[s, s]", id, timestamp_now().text), &found, NULL));
    if (json_object_get(found, "damaged"))
        return ERR_UNAUTHENTICATED;
    *row = TAKE(found);
    return 0;
}

bool store_has_key(sqlite3 *database, const char *id) {
    json_auto_t *row = NULL;
    return store_get_key(database, id, &row) == 0;
}

int store_note_key_use(sqlite3 *database, const char *id, const char *time, Error *err) {
    return database_query(database, "UPDATE keys SET last_used = ? WHERE id = ?",
                          json_pack("[s, s]", time, id), NULL, err);
}

int store_remove_key(sqlite3 *database, const char *tenant, const char *name, json_t **row, Error *err) {
    json_auto_t *removed = NULL;
    TRY(database_query(
        database,
        "DELETE FROM keys WHERE rowid = (SELECT rowid FROM keys WHERE tenant = ?1 AND ?2 IN (name, id) "
        "ORDER BY name = ?2 DESC LIMIT 1) RETURNING id, name, role",
        json_pack("[s, s]", tenant, name), &removed, err));
    *row = json_incref(json_array_get(removed, 0));
    return *row ? database_flush(database, err) : -ENOENT;
}

int store_list_keys(sqlite3 *database, const char *tenant, json_t **rows, Error *err) {
    return query(database, "SELECT " ROW " FROM keys WHERE (?1 IS NULL OR tenant = ?1) AND " NOT_EXPIRED,
                 json_pack("[s?, s]", tenant, timestamp_now().text), rows, err);
}

int store_list_expired_keys(sqlite3 *database, usec_t now, json_t **rows, Error *err) {
    return database_query(database, "SELECT id FROM keys WHERE " HAS_EXPIRED,
                          json_pack("[s]", timestamp_of(now).text), rows, err);
}

int store_remove_expired_keys(sqlite3 *database, usec_t now, Error *err) {
    return database_query(database, "DELETE FROM keys WHERE " HAS_EXPIRED,
                          json_pack("[s]", timestamp_of(now).text), NULL, err);
}

int store_next_key_expiry(sqlite3 *database, usec_t *ret, Error *err) {
    json_auto_t *rows = NULL;
    TRY(database_query(database,
                       "SELECT " EXPIRY_SECONDS " * 1000 + substr(expires, 21, 3) AS milliseconds "
                       "FROM keys WHERE expires IS NOT NULL AND " HAS_EXPIRY " ORDER BY expires LIMIT 1",
                       NULL, &rows, err));
    const json_t *first = json_object_get(json_array_get(rows, 0), "milliseconds");
    *ret = first ? (usec_t)json_integer_value(first) * MSEC : NEVER;
    return 0;
}

bool key_has_expired(const json_t *row) {
    const char *expires = json_text(row, "expires");
    return *expires && strcmp(expires, timestamp_now().text) <= 0;
}

bool key_descends_from(const json_t *row, const char *id) {
    for (Str rest = str_from(json_text(row, "makers")), maker; str_next(&rest, ' ', &maker);)
        if (str_equal(maker, str_from(id)))
            return true;
    return row && streq(json_text(row, "id"), id);
}

const char *key_holder_name(const json_t *row) {
    return json_text(row, json_object_get(row, "person") ? "person" : "name");
}
