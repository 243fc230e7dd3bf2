/* Fills a new home from a backup (backup.h). Both calls need root, and change the working folder to the home.
 */
#pragma once

#include "setup/backup_archive.h"

/* Refuses a home that is in use. Yields. */
int backup_restore(const BackupOptions *options, Error *err);

/* Has the home's next server make it the owner of all that is in its store. */
int restored_home_take_over(Error *err);
