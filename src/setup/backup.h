/* Writes a whole home to an encrypted tar stream, and fills a new home from one. backup_stream.h has the
 * format.
 *
 * Both calls need root, and yield. They change the working folder to the home and hold its lock until the
 * process exits, so no server can run meanwhile. */
#pragma once

#include "base/error.h"

#define BACKUP_KEY_FOR_PIPES "airlock-backup.key"

typedef struct {
    const char *file;     /* "-" for stdout or stdin */
    const char *key_file; /* NULL for the default: FILE.key, or BACKUP_KEY_FOR_PIPES */

    /* Called just before the home is locked, to stop a server that holds it only because a command started
     * one. */
    int (*stop_server)(Error *err);
} BackupOptions;

/* Creates the key's file if it is missing. Refuses while any sandbox is running or paused. */
int backup_create(const BackupOptions *options, Error *err);

/* Refuses a home that is in use. */
int backup_restore(const BackupOptions *options, Error *err);
