/* A save is a whole guest in one file: a JSON manifest, followed by three packs (see pack.h) for its disk,
 * its device state and its memory. Suspended sandboxes, checkpoints and saved templates all use it.
 *
 * A save holds the differences from its sandbox's base disk and base memory, never from another save, so
 * any save can be deleted without harming the others. */
#pragma once

#include "base/json.h"
#include "store/folder.h"
#include "store/pack.h"

/* The disk comes first, so that it can still be booted if the rest of the file is lost. */
typedef enum {
    SAVE_DISK,
    SAVE_STATE,
    SAVE_MEMORY,
    SAVE_PARTS,
} SavePart;

typedef struct {
    int file;
    char name[256]; /* for errors: "the checkpoint 1f0c..." */
    json_t *manifest;
    Sha256 digest; /* of the manifest */
    uint64_t start, lengths[SAVE_PARTS];
    Buf key; /* if it is encrypted */
} Save;

#define SAVE_CLOSED ((Save){.file = -1})

/* Takes ownership of `file`, even on failure, and reads the manifest. Fails with ERR_DAMAGED if that is
 * damaged. */
int save_open(int file, const char *name, Save *save, Error *err);
void save_close(Save *save);
#define _save_ _cleanup_(save_close)

/* Writes and flushes the draft's PART_SAVE. The caller sets only `manifest` and `key` in `save`
 * beforehand. Yields. */
int save_write(Save *save, const Layers content[SAVE_PARTS], const Files *bases, const Folder *draft,
               Error *err);

/* Creates the draft's PART_DISK and, unless `disk_only`, its PART_STATE and PART_MEMORY. Fails with
 * ERR_DAMAGED if the save or a base is damaged. Yields. */
int save_unpack(const Save *save, const Files *bases, bool disk_only, const Folder *draft, Error *err);
