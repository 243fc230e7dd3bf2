/* Writes a whole home to an encrypted tar stream. backup_stream.h has the format.
 *
 * The server stages a copy of its state, which is archived in the place of state/. Without a server, the home
 * is locked and archived as it is. */
#pragma once

#include "base/json.h"
#include "setup/backup_archive.h"

/* The requests to the server. All of them yield. */
typedef struct {
    void *context;

    /* Gives the event "staged", or NULL if no server can be had. */
    int (*stage)(void *context, json_t **ret, Error *err);

    int (*finish)(void *context, const char *id, Error *err);
    void (*forget)(void *context, const char *id);
} BackupServer;

/* Creates the key's file if it is missing. Needs root, and changes the working folder to the home. Yields. */
int backup_create(const BackupOptions *options, const BackupServer *server, Error *err);
