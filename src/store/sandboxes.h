/* What is stored for each sandbox: a row in the database and a folder. The row outlives the sandbox, so
 * that its audit log can still be found.
 *
 * The database may be lost or replaced by an older copy, so each folder also describes itself. A new
 * folder holds PART_UNFINISHED, which means that no caller has been given this sandbox yet and it is safe
 * to delete. Once the sandbox has started, PART_RECORD replaces that marker. It is a copy of the row's
 * spec. It is always written before the row, so it is never the older of the two.
 *
 * Every call that takes the database yields. The caller owns the JSON values that it is given. */
#pragma once

#include "protocol/budget_usage.h"
#include "store/database.h"
#include "store/folder.h"

/* If a row with that id exists, it is overwritten except for the head of its audit chain. */
int store_add_sandbox(sqlite3 *database, const char *id, const char *tenant, const char *name,
                      const char *state, const json_t *spec, Error *err);
int store_set_state(sqlite3 *database, const char *id, const char *state, const char *reason, Error *err);
int store_set_spec(sqlite3 *database, const char *id, const json_t *spec, Error *err);
int store_forget_sandbox(sqlite3 *database, const char *id, Error *err);

/* Lists the sandboxes that have not been removed, oldest first, as [{"id", "tenant", "name", "state",
 * "reason", "spec"}]. A value that cannot be read is left out. Each call replaces `*page` with the next few,
 * and returns 0 if there are none. `*cursor` starts at 0. */
int store_list_sandboxes(sqlite3 *database, json_int_t *cursor, json_t **page, Error *err);

/* Lists the others, as [{"id", "spec"}]. */
int store_list_removed(sqlite3 *database, json_t **ret, Error *err);

/* Lists the folders that have no readable row, as {"unknown": [ID]}. Use it only while no server is
 * running. It blocks. */
int store_find_unknown(json_t **ret, Error *err);

/* Whether its row says that it has been removed. */
bool store_is_removed(sqlite3 *database, const char *id);

/* Gives {"id", "spec"} of the newest sandbox with that id or name, even a removed one. Fails with -ENOENT
 * if there never was one. */
int store_find_sandbox(sqlite3 *database, const char *tenant, const char *id_or_name, json_t **ret,
                       Error *err);

Folder sandbox_folder(const char *id);

/* The folder that has its guest's disk and memory. It is on the work filesystem, unless the disk is in the
 * sandbox's own folder, as that of a builder or of a guest that release 0.1.0 started is. */
Folder sandbox_work_folder(const Folder *sandbox);

/* The folder on the work filesystem, in any case. */
Folder sandbox_new_work_folder(const Folder *sandbox);

/* The snapshot that its guest was last captured in or restored from. It is not flushed, so it is to be
 * trusted only while that guest lives. */
Folder sandbox_last_snapshot(const Folder *sandbox);

/* Creates an empty draft that can take its place. */
int sandbox_begin_snapshot(const Folder *sandbox, Folder *ret, Error *err);

/* Deletes the guest's disk and memory. Yields. */
int store_remove_guest(const Folder *sandbox, Error *err);

/* Deletes all that it has, but for its row and its audit log. Yields. */
int store_remove_folders(const Folder *sandbox, Error *err);

/* The ids of all sandbox folders, whether or not the database knows them. */
void store_list_sandbox_folders(Strv *ids);

/* Creates the folder, with PART_UNFINISHED in it. */
int store_begin_folder(const Folder *sandbox, Error *err);

/* Whether the folder belongs to a sandbox that never started, and so may be deleted. */
bool store_is_unfinished(const Folder *sandbox);

/* Writes PART_RECORD. With `is_durable`, the record and the folder's list of parts then survive a power
 * cut. Yields. */
int store_write_record(const Folder *sandbox, const json_t *spec, bool is_durable, Error *err);

/* Returns NULL if the record is absent or cannot be read. It blocks. */
json_t *store_read_record(const Folder *sandbox);

/* Opens PART_SPENT for the gateway to update, and initialises it if it is new. Returns a descriptor. */
int store_open_budget_usage(const Folder *sandbox, Error *err);

BudgetUsage store_read_budget_usage(const Folder *sandbox);

/* The bytes that its writable disk takes on the host. */
uint64_t store_disk_usage(const Folder *sandbox);
