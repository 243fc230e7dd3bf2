/* What is stored for each sandbox: a row, which outlives it so that its log can be found, and a folder. */
#pragma once

#include "store/database.h"
#include "store/folder.h"
#include "wire/spending.h"

int store_add_sandbox(sqlite3 *database, const char *id, const char *tenant, const char *name,
                      const char *state, const json_t *spec, Error *err);
int store_set_state(sqlite3 *database, const char *id, const char *state, const char *reason, Error *err);
int store_set_spec(sqlite3 *database, const char *id, const json_t *spec, Error *err);
int store_forget_sandbox(sqlite3 *database, const char *id, Error *err);

/* [{"id", "state", "reason", "spec"}] for all that are not removed, oldest first. */
int store_list_sandboxes(sqlite3 *database, json_t **ret, Error *err);

/* {"id", "spec"} of the newest with that id or name, removed or not. -ENOENT if there never was one. */
int store_find_sandbox(sqlite3 *database, const char *tenant, const char *id_or_name, json_t **ret,
                       Error *err);

/* {"id", "removed"}, the latter on the wall clock; or NULL. */
int store_find_longest_removed(sqlite3 *database, json_t **ret, Error *err);

Folder sandbox_folder(const char *id);

/* Returns a descriptor. */
int store_open_spending(const Folder *sandbox, Error *err);

Spending store_read_spending(const Folder *sandbox);
uint64_t store_disk_usage(const Folder *sandbox);
