/* What making a backup and restoring one share: the files' names, the key, and the pipe to tar. */
#pragma once

#include "async/subprocess.h"
#include "setup/backup_stream.h"

#define BACKUP_KEY_FOR_PIPES "airlock-backup.key"

typedef struct {
    const char *file;     /* "-" for stdout or stdin */
    const char *key_file; /* NULL for the default: FILE.key, or BACKUP_KEY_FOR_PIPES */

    /* Called just before the home is locked, to stop a server that holds it only because a command started
     * one. */
    int (*stop_server)(Error *err);
} BackupOptions;

/* tar runs on one end of a pipe, while a thread works on the other. */
typedef struct {
    const char *name; /* of the backup, for messages */
    char *path;       /* NULL for stdin or stdout */
    char *key_path;
    BackupStream stream;
    Buf start; /* the bytes that come before what the pipe carries */

    Subprocess tar;
    int tar_end, our_end;
    int tar_result;
    Error tar_error;
} Backup;

/* Call this before the working folder changes to the home, since the paths may be relative. */
Backup backup_from(const BackupOptions *options, const char *stream_name);
void backup_free(Backup *backup);
#define _backup_ _cleanup_(backup_free)

/* Holds the lock until the process exits, so that no server can run. Yields. */
int backup_lock_home(const BackupOptions *options, Error *err);

/* Runs `work` on a thread while tar runs, and returns its result. Whichever finishes first closes its end
 * of the pipe, which stops the other. Yields. */
int backup_run_with_tar(Backup *backup, bool tar_writes, int (*work)(void *));

/* `fd` is the key's file, or the error from opening it. */
int backup_read_key(Backup *backup, int fd, Error *err);
