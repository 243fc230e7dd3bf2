/* A snapshot is a guest at one moment, as the plain files that a VMM can restore: a folder with PART_DISK,
 * PART_STATE and PART_MEMORY. A volume or an image is a snapshot with a disk alone. Those files never change,
 * so snapshots share them through hard links and reflinks.
 *
 * Its PART_MAP (piece_map.h) says which of its pages have been stored already, which is why a save costs only
 * what has changed. The map is a cache: if it is missing or damaged, everything is stored again. It is
 * updated in place, so that snapshots that link the same files and map store those pages once between them.
 *
 * Every call yields. */
#pragma once

#include "store/folder.h"
#include "store/pieces.h"

/* The file that holds each part of a save. */
extern const Part snapshot_parts[SAVE_PARTS];

/* Writes the map of a new snapshot: that of `previous`, with the pages that differ marked as not stored. This
 * is quick if the draft's files began as clones of those of `previous`, which may be NULL. */
int snapshot_track(const Files *previous, const Folder *draft, Error *err);

/* Gives the draft a map if it has none, and marks its objects as a template's. Those do not count against the
 * sandboxes that start from it. */
int snapshot_mark_as_template(const Folder *draft, Error *err);

/* Gives `to`, which is created if it is missing, the files of the snapshot. */
int snapshot_share(const Files *snapshot, const Folder *to, Error *err);

/* Stores whatever the snapshot has not stored yet, and gives its map. The other arguments are those of
 * pieces_store(). */
int snapshot_store(const Files *snapshot, Hold *hold, uint64_t written[SAVE_PARTS], Transfer *transfer,
                   PieceMap *ret, Error *err);

/* The same, but only if other snapshots share its map, and so will share the pieces. */
int snapshot_store_if_shared(const Files *snapshot, Transfer *transfer, Error *err);

/* Fills the draft with the snapshot that `map` describes, or with `disk_only` just its disk. It starts from
 * clones of `near`, which may be NULL, and fetches only what differs. `damaged` is as for pieces_fetch(). */
int snapshot_fetch(const PieceMap *map, const Files *near, bool disk_only, const Folder *draft,
                   SavePart *damaged, Transfer *transfer, Error *err);

/* Reads a PART_MAP. It blocks. */
int snapshot_read_map(int file, PieceMap *ret);
