/* What is stored for each sandbox: a row, which outlives it so that its log can be found, and a folder.
 *
 * The database may be lost, or replaced by an older copy, so a folder speaks for itself. From the moment that
 * it is made it has PART_UNFINISHED, which says that nobody has been given this sandbox and that it may be
 * deleted. PART_RECORD takes its place when the sandbox has started. That is a copy of the row's spec, and is
 * written first, so it is never the older of the two. */
#pragma once

#include "protocol/budget_usage.h"
#include "store/database.h"
#include "store/folder.h"

/* A row that has that id already keeps only the head of its audit chain. */
int store_add_sandbox(sqlite3 *database, const char *id, const char *tenant, const char *name,
                      const char *state, const json_t *spec, Error *err);
int store_set_state(sqlite3 *database, const char *id, const char *state, const char *reason, Error *err);
int store_set_spec(sqlite3 *database, const char *id, const json_t *spec, Error *err);
int store_forget_sandbox(sqlite3 *database, const char *id, Error *err);

/* [{"id", "tenant", "name", "state", "reason", "spec"}] for all that are not removed, oldest first. A value
 * that cannot be read is left out. */
int store_list_sandboxes(sqlite3 *database, json_t **ret, Error *err);

/* {"unknown": [ID]}: the folders that have no readable row. For when no server is running; it blocks. */
int store_find_unknown(json_t **ret, Error *err);

/* Whether its row says that it has been removed. */
bool store_is_removed(sqlite3 *database, const char *id);

/* {"id", "spec"} of the newest with that id or name, removed or not. -ENOENT if there never was one. */
int store_find_sandbox(sqlite3 *database, const char *tenant, const char *id_or_name, json_t **ret,
                       Error *err);

Folder sandbox_folder(const char *id);

/* Makes the folder, with PART_UNFINISHED. */
int store_begin_folder(const Folder *sandbox, Error *err);

/* Whether the folder itself says that it may be deleted. */
bool store_is_unfinished(const Folder *sandbox);

/* Writes PART_RECORD. If `is_durable`, it and the folder's list of parts then survive a power cut. */
int store_write_record(const Folder *sandbox, const json_t *spec, bool is_durable, Error *err);

/* NULL if it is absent or cannot be read. Blocks. */
json_t *store_read_record(const Folder *sandbox);

/* Returns a descriptor. */
int store_open_spending(const Folder *sandbox, Error *err);

BudgetUsage store_read_spending(const Folder *sandbox);
uint64_t store_disk_usage(const Folder *sandbox);
