/* API keys. Only a key's SHA-256 is stored: a key is 192 random bits, so nothing slower is needed. */
#pragma once

#include "base/clock.h"
#include "store/database.h"

/* A key's row is {"id", "tenant", "name", "role", "created"}, and where it has them "policy", "expires" and
 * "makers". Those are the ids of the key that made it, of the key that made that one, and so on, with spaces
 * between them. They stay when those keys go.
 *
 * A row that cannot be read whole has "damaged", and its key opens nothing. If its name is lost, its id
 * stands in for that. */

#define KEY_MAX_TTL (3650 * DAY)

typedef struct {
    const char *tenant, *name, *role;
    const json_t *policy; /* may be NULL */
    usec_t ttl;           /* 0 for as long as its maker lasts */
    const json_t *maker;  /* the row of the key that asks, or NULL */
} KeyRequest;

/* Appends the new key itself to `secret`. It expires no later than its maker. */
int store_add_key(sqlite3 *database, const KeyRequest *request, Buf *secret, json_t **row, Error *err);

/* -ENOENT if there is none such, and ERR_UNAUTHENTICATED if it is damaged. An expired key is not found, even
 * while its row remains. */
int store_find_key(sqlite3 *database, Str secret, json_t **row, Error *err);
bool store_has_key(sqlite3 *database, const char *id);

/* `name` may be its id. `*row` has only the "id". */
int store_remove_key(sqlite3 *database, const char *tenant, const char *name, json_t **row, Error *err);

/* With no `tenant`, those of all. */
int store_list_keys(sqlite3 *database, const char *tenant, json_t **rows, Error *err);

/* Of the keys that have expired at the time `now`. The list has only their "id". */
int store_list_expired_keys(sqlite3 *database, usec_t now, json_t **rows, Error *err);
int store_remove_expired_keys(sqlite3 *database, usec_t now, Error *err);

/* On the wall clock, or NEVER. */
int store_next_key_expiry(sqlite3 *database, usec_t *ret, Error *err);

/* In these, `row` may be NULL. */
bool key_has_expired(const json_t *row);

/* Whether it is the key `id`, or was made by that one, directly or through others. */
bool key_descends_from(const json_t *row, const char *id);

#define KEY_PREFIX "alk_"

/* The same key, as E2B's clients want it spelled. */
#define E2B_KEY_PREFIX "e2b_"
