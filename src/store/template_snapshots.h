/* Snapshots of booted templates, from which new sandboxes are restored. See snapshot.h.
 *
 * They are a cache: each is named by a digest of everything that it depends on, and is rebuilt when
 * missing. Sandboxes hold hard links to the files, so deleting a snapshot harms none of them. All calls
 * but snapshot_open() yield. */
#pragma once

#include "store/folder.h"

typedef struct {
    char text[128];
} SnapshotKey;

/* -ENOENT if it has not been built. */
int snapshot_open(const SnapshotKey *key, Files *ret, Error *err);

/* Turns the draft into the snapshot, and evicts the least recently used one if there are too many. */
int snapshot_commit(const SnapshotKey *key, const Folder *draft, Error *err);

/* Replaces `files`, an open snapshot, with the tenant's own copy of it, and creates that copy if it is
 * missing. Guests that map the same memory file share its pages, and page access times would let one
 * tenant observe another. */
int snapshot_open_for(const SnapshotKey *key, const char *tenant, Files *files, Error *err);

/* Deletes the snapshot and the tenants' copies, unless it has been rebuilt since `opened` was opened. */
void snapshot_discard(const SnapshotKey *key, const Files *opened);

/* Deletes all snapshots whose keys begin with `prefix`. */
void snapshots_discard(const char *prefix);
