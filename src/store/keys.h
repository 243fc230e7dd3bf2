/* API keys. Only a key's SHA-256 is stored: a key is 192 random bits, so nothing slower is needed. */
#pragma once

#include "store/database.h"

/* A key's row is {"id", "tenant", "name", "role", "created"}, and "policy" if it has one. */

/* Appends the new key itself to `secret`. */
int store_add_key(sqlite3 *database, const char *tenant, const char *name, const char *role,
                  const json_t *policy, Buf *secret, json_t **row, Error *err);

/* -ENOENT if there is none such. */
int store_find_key(sqlite3 *database, Str secret, json_t **row, Error *err);
int store_remove_key(sqlite3 *database, const char *tenant, const char *name, json_t **row, Error *err);

bool store_has_key(sqlite3 *database, const char *id);

/* With no `tenant`, those of all. */
int store_list_keys(sqlite3 *database, const char *tenant, json_t **rows, Error *err);

#define KEY_PREFIX "alk_"

/* The same key, as E2B's clients want it spelled. */
#define E2B_KEY_PREFIX "e2b_"
