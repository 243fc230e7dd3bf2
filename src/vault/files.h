/* Where the vault keeps its files: in the home, or for a control server in the fleet's database. A path is
 * the same in both, as it is part of what a file's encryption covers. Any of these calls may yield. */
#pragma once

#include "base/clock.h"
#include "base/json.h"

enum {
    MAX_VAULT_FILE = 256 * KIB
};

typedef struct {
    /* These two fail with -ENOENT if there is no such file. */
    int (*read)(const char *path, Buf *out, Error *err);
    int (*remove)(const char *path, Error *err);

    /* Atomic and durable. It makes the folders that are missing. */
    int (*write)(const char *path, Str bytes, Error *err);

    /* Sorted. A missing folder is empty. */
    int (*list)(const char *folder, Strv *names, Error *err);

    /* A time that is kept under a path, at little cost and with no promise. It is 0 until it has been set. */
    void (*touch)(const char *path);
    usec_t (*touched)(const char *path);

    /* The rest are NULL unless several vaults share the files. */

    /* Excludes the others. Writes and removals fail if the lock has been lost. */
    int (*lock)(Error *err);
    void (*unlock)(void);

    /* Waits until this vault alone may use the refresh token of the secret with that version. */
    int (*begin_refresh)(const char *version, Error *err);
    void (*end_refresh)(const char *version);
} VaultFiles;

extern const VaultFiles home_files;

/* Those of this process. It is `home_files` unless it is set before the vault starts. */
extern const VaultFiles *vault_files;

static inline bool vault_is_shared(void) {
    return vault_files->lock;
}

/* Returns 1 or 0. */
int vault_file_exists(const char *path, Error *err);

/* For changing the files:
 *
 *     _vault_locked_ bool held = TRY(vault_lock(err));
 */
int vault_lock(Error *err);
void vault_unlock(const bool *held);
#define _vault_locked_ _cleanup_(vault_unlock) __attribute__((unused))

/* Waits for any change that is under way in this process. */
int vault_await_writes(usec_t deadline);
