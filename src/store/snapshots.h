/* Snapshots of booted templates. They are a cache: each is named by a digest of all it depends on, and is
 * built again when missing. Clones hold links to the files, so dropping one harms none of them. */
#pragma once

#include "base/error.h"

typedef struct {
    char text[96];
} SnapshotKey;

typedef struct {
    int disk, memory, state;
} Snapshot;

#define SNAPSHOT_CLOSED ((Snapshot){-1, -1, -1})

/* -ENOENT if it has not been built. */
int snapshot_open(const SnapshotKey *key, Snapshot *ret);
void snapshot_close(Snapshot *snapshot);
#define _snapshot_ _cleanup_(snapshot_close)

/* A draft has an empty filesystem on its disk, and is not found until committed. */
int snapshot_draft(const SnapshotKey *key, uint64_t memory, uint64_t disk, Snapshot *ret, Error *err);
int snapshot_commit(const SnapshotKey *key, const Snapshot *draft, Error *err);

/* Unless it has been built anew since it was opened. */
void snapshot_discard(const SnapshotKey *key, const Snapshot *opened);

void snapshot_discard_draft(const SnapshotKey *key);
void snapshots_discard_drafts(void);
