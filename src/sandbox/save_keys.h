/* Whether saves are encrypted, and their keys. */
#pragma once

#include "config/config.h"
#include "store/save.h"

/* For a save that is about to be written: decides whether it is encrypted, adds that to its manifest, and
 * gets its key from the vault. Yields. */
int save_choose_key(Save *save, const Config *config, const char *tenant, Error *err);

/* Gets the save's key from the vault, if it is encrypted. Yields. */
int save_unlock(Save *save, const char *tenant, Error *err);

/* How much may stay in the snapshot cache. With encrypt_saves nothing does, since snapshots are plain. Does
 * not yield. */
uint64_t snapshot_cache_limit(const Config *config);
