/* The backups that need objects in the store. Each has a folder with a PART_SAVE that lists those objects, so
 * the collector keeps them. Its manifest has "created", "bytes", and perhaps "expires". */
#pragma once

#include "base/clock.h"
#include "store/save.h"

enum {
    BACKUP_ID_LENGTH = 12
};

bool is_backup_id(const char *text);

/* From the home. */
Folder backup_folder(const char *id);

/* Where a backup is put together; see backup_staging.h. */
Folder backup_staging_folder(const char *id);

/* A request that the next server make this home the owner of all that is in the store. These three block. */
int take_over_request(Error *err);
bool take_over_is_requested(void);
int take_over_withdraw(Error *err);

/* The rest yield. */

/* Gives [{"id", "created", "expires", "bytes"}], oldest first. One that cannot be read has "id" and
 * "damaged". */
int backups_list(json_t **ret, Error *err);

/* Fails with -ENOENT if there is no such backup. */
int backup_forget(const char *id, Error *err);

/* Forgets those whose time is up. Returns when the next one is due, or NEVER. */
usec_t backups_expire(usec_t now);
