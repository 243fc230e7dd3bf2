/* Puts together a copy of state/ for a backup, in a draft, while the server goes on working. Files that never
 * change are linked, and the others are copied. So nothing in the copy changes while it is archived.
 *
 * Add the sandboxes, then the rest, then the database, then the logs, and then the objects. Every call but
 * staged_folder() yields. */
#pragma once

#include "base/strv.h"
#include "store/backups.h"
#include "store/database.h"

typedef struct {
    char id[BACKUP_ID_LENGTH + 1];
    sqlite3 *database; /* the copy, which the caller may amend until it adds the logs */
    json_t *warnings;  /* an array with a line for each thing that the copy lacks */
    bool needs_store;  /* some of its objects are only there */

    /* For an image that root owns. */
    int (*link_image)(const Folder *folder, int image, Error *err);

    Folder draft;
    ObjectUses objects;
    json_t *object_ids, *budgets;
    Hold *hold;
    Strv log_files;
} Staging;

/* Set `link_image` first, and leave the rest zero. */
int staging_open(Staging *staging, Error *err);

/* Deletes the copy. */
void staging_close(Staging *staging);

/* Where the copy has the folder. */
Folder staged_folder(const Staging *staging, const Folder *folder);

/* Adds a sandbox's folder, without its guest's memory and disk. The PART_SAVE of `draft`, if that is not
 * NULL, becomes its suspended state. */
int staging_add_sandbox(Staging *staging, const Folder *sandbox, const Folder *draft, Error *err);

/* For a sandbox that cannot be saved: adds its folder, with a plain copy of its disk unless it is suspended.
 */
int staging_add_unknown(Staging *staging, const Folder *sandbox, Error *err);

/* Adds the templates, the volumes, and whatever else there is that no other call adds. */
int staging_add_rest(Staging *staging, Error *err);

int staging_add_database(Staging *staging, sqlite3 *database, Error *err);

/* Adds the audit logs, and closes the database. The logs of the sandboxes in the set `ended` are cut after
 * their last sealed record. Those past their `retention` are left out, with their rows. */
int staging_add_logs(Staging *staging, const json_t *ended, usec_t retention, Error *err);

/* Adds the objects that are in the home, and a list of those that are in the store. `expires` may be 0. */
int staging_add_objects(Staging *staging, usec_t expires, Error *err);

/* Has the home keep the objects in that list, until the backup is forgotten. */
int staging_commit(const Staging *staging, Error *err);
