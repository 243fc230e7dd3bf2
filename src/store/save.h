/* A save is a snapshot (snapshot.h) in stored form. Suspended sandboxes, checkpoints and saved templates are
 * all saves.
 *
 * The save itself is a small file that never changes: a JSON manifest, and a list of the objects that it
 * needs. The first of those holds its map, and the map has the keys to the others. So encrypting a save takes
 * only keeping the map's key out of the file. Saves share objects but never refer to each other, so any save
 * can be deleted. docs/internals/formats.md has the layout. */
#pragma once

#include "base/json.h"
#include "crypto/primitives.h"
#include "store/snapshot.h"

/* While a save is open, its objects are not collected. So keep it open while moving or linking its file. */
typedef struct {
    int file;
    char name[256]; /* for errors: "the checkpoint 1f0c..." */
    json_t *manifest;
    Sha256 digest;                /* of the manifest, which is different in every save */
    uint64_t lengths[SAVE_PARTS]; /* the bytes that making this save added */
    Buf key;                      /* of an encrypted save; the caller sets it */
    Transfer *transfer;           /* the caller may set it, to follow the progress */

    unsigned version;
    ObjectUses objects;
    Hold *hold;
} Save;

#define SAVE_CLOSED ((Save){.file = -1})

/* Takes ownership of `file`, even on failure, and reads the manifest. Fails with ERR_DAMAGED if that is
 * damaged. */
int save_open(int file, const char *name, Save *save, Error *err);

/* The same for the bytes of a save of the present version. It has no file, and holds nothing. */
int save_parse(Str bytes, Save *save, Error *err);

void save_close(Save *save);
#define _save_ _cleanup_(save_close)

/* Stores the snapshot in the folder, and then writes and flushes the draft's PART_SAVE, which `save` is left
 * open on. The caller sets `manifest` beforehand, and `key` if the manifest says "encrypted". Yields. */
int save_write(Save *save, const Folder *snapshot, const Folder *draft, Error *err);

/* The same, with the content of `original`, but another manifest and key. Only the map is stored again.
 * Yields. */
int save_write_copy(const Save *original, Save *copy, const Folder *draft, Error *err);

/* Only writes the folder's PART_SAVE, from `manifest` and `objects`, of which there must be at least one.
 * Such a file keeps those from being collected. Yields. */
int save_write_list(Save *save, const Folder *folder, Error *err);

/* Whether the snapshot is known to have just what the save has. Unpacking it then needs no key or store. */
bool save_is_of(const Save *save, const Files *snapshot);

/* Makes the draft the save's snapshot, or with `disk_only` a snapshot of its disk. Only what differs from the
 * snapshot `near`, which may be NULL, is fetched. `beside` is the folder that the save belongs to, which a
 * save of version 1 needs. Fails with ERR_DAMAGED if anything that it reads is damaged. Yields. */
int save_unpack(const Save *save, const Folder *beside, const Files *near, bool disk_only,
                const Folder *draft, Error *err);

/* Both block. The first fails with -ENODATA if the file is no save. The second returns NULL unless it is a
 * sound one of the present version. */
int save_read_version(int file);
json_t *save_read_manifest(int file);

/* Lists the objects of the save in `file`, without holding them. The caller frees the items. It blocks. */
int save_list_objects(int file, ObjectUses *ret);

/* The size of those of its objects that are neither a template's nor in the id set `counted`, to which it
 * adds them. It blocks. */
uint64_t save_measure_objects(int dir, const char *path, json_t *counted);
