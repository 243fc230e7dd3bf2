/* Snapshots of booted templates: a disk, a memory and a state. They are a cache: each is named by a digest of
 * all it depends on, and is built again when missing. Clones hold links to the files, so dropping one harms
 * none of them. */
#pragma once

#include "store/folder.h"

typedef struct {
    char text[128];
} SnapshotKey;

/* -ENOENT if it has not been built. */
int snapshot_open(const SnapshotKey *key, Files *ret, Error *err);

int snapshot_commit(const SnapshotKey *key, const Folder *draft, Error *err);

/* Guests that map one file share its pages, and could learn from their timing what the others do. So this
 * turns the open `files` of a snapshot into those of a copy for that tenant alone, which it makes if need be.
 */
int snapshot_open_for(const SnapshotKey *key, const char *tenant, Files *files, Error *err);

/* With its copies, unless it has been built anew since it was opened. */
void snapshot_discard(const SnapshotKey *key, const Files *opened);

/* All whose keys begin with `prefix`. */
void snapshots_discard(const char *prefix);
