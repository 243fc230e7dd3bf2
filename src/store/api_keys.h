/* Stores API keys. Only a key's SHA-256 is kept: a key is 192 random bits, so it needs no slow hash. Every
 * call that takes the database yields, and the caller owns the rows that it is given. */
#pragma once

#include "base/clock.h"
#include "store/database.h"

/* A key's row is {"id", "tenant", "name", "role", "created"}, and optionally "policy", "expires",
 * "last_used", "person" and "makers". "makers" lists the id of the key that created it, then of the key that
 * created that one, and so on, separated by spaces. The list stays when those keys are removed.
 *
 * A row that cannot be read completely has "damaged", and its key is refused. If its name is lost, its id
 * is shown instead. */

#define KEY_MAX_TTL (3650 * DAY)

typedef struct {
    const char *tenant, *name, *role;
    const json_t *policy; /* may be NULL */
    usec_t ttl;           /* 0 to expire when its maker does */
    const json_t *maker;  /* the row of the key that creates it, or NULL */

    /* For a sign-in. A key that has that id already gets a new secret, role, policy and expiry. */
    const char *id, *person;
} KeyRequest;

enum {
    MAX_KEYS_PER_TENANT = 10000
};

/* Makes the row of a new key, and appends its text to `secret`. The key expires no later than its maker. */
int key_make(const KeyRequest *request, Buf *secret, json_t **row, Error *err);
int key_cannot_be_added(const char *name, Error *err);

/* Makes a key, and stores it. */
int store_add_key(sqlite3 *database, const KeyRequest *request, Buf *secret, json_t **row, Error *err);

/* Fails with -ENOENT if the key is unknown or has expired, and with ERR_UNAUTHENTICATED if its row is
 * damaged. */
int store_find_key(sqlite3 *database, Str secret, json_t **row, Error *err);
int store_get_key(sqlite3 *database, const char *id, json_t **row);
bool store_has_key(sqlite3 *database, const char *id);

int store_note_key_use(sqlite3 *database, const char *id, const char *time, Error *err);

/* `name` is a name or an id. `*row` holds only the "id", the "name" and the "role". */
int store_remove_key(sqlite3 *database, const char *tenant, const char *name, json_t **row, Error *err);

/* If `tenant` is NULL, lists every tenant's keys. */
int store_list_keys(sqlite3 *database, const char *tenant, json_t **rows, Error *err);

/* These act on the keys that had expired at the time `now`. Listed rows hold only the "id". */
int store_list_expired_keys(sqlite3 *database, usec_t now, json_t **rows, Error *err);
int store_remove_expired_keys(sqlite3 *database, usec_t now, Error *err);

/* Gives the wall-clock time at which the next key expires, or NEVER. */
int store_next_key_expiry(sqlite3 *database, usec_t *ret, Error *err);

/* In these, `row` may be NULL. */
bool key_has_expired(const json_t *row);

/* Whether `row` is the key `id`, or was created by that key, directly or through other keys. */
bool key_descends_from(const json_t *row, const char *id);

/* The person, or else the key's name. */
const char *key_holder_name(const json_t *row);
