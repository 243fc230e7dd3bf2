/* What is stored for each volume: a folder with a record that never changes, and a PART_SAVE with only a
 * disk, which is the volume's committed state. A commit replaces that file with one rename. */
#pragma once

#include "base/clock.h"
#include "config/config.h"
#include "policy/volume_access.h"
#include "store/save.h"

enum {
    VOLUME_ID_SIZE = 17 /* with the terminator */
};

typedef struct {
    char tenant[TENANT_MAX + 1], name[VOLUME_MAX_NAME + 1];
    char id[VOLUME_ID_SIZE]; /* tells it from earlier volumes of the same name */
    uint64_t size;
    Timestamp created;
    RandomHex secret; /* signs the tokens for its files */
} Volume;

/* These five read small files, and do not yield. */

/* Fills in a volume that is not stored yet. */
Volume volume_new(const char *tenant, const char *name, uint64_t size);

/* Fails with -ENOENT if there is none, and with ERR_DAMAGED if its record cannot be read. */
int volume_find(const char *tenant, const char *name, Volume *ret, Error *err);

/* Opens its committed state. */
int volume_open_save(const Volume *volume, Save *ret, Error *err);

void volumes_list_tenants(Strv *tenants);
void volumes_list_names(const char *tenant, Strv *names);

int no_such_volume(const char *name, Error *err);

/* The rest yield. */

/* Stores a new volume. The draft has its PART_SAVE, and the name must be free. */
int volume_add(const Volume *volume, const Folder *draft, Error *err);

/* Makes the draft's PART_SAVE the committed state. Fails with -ENOENT if the volume has been removed. */
int volume_commit(const Volume *volume, const Folder *draft, Error *err);

/* The volume is gone before this first yields. */
int volume_remove(const char *tenant, const char *name, Error *err);

/* Puts a copy of `snapshot` into the cache, as the volume's latest. `limit` is the size of the cache. */
void volume_cache_put(const Volume *volume, const Folder *snapshot, uint64_t limit);

/* Leaves `ret` closed if the cache has none. Does not yield. */
void volume_cache_open(const Volume *volume, Files *ret);
