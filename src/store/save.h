/* A save is a whole guest in one file: a manifest, and a pack each of its disk, its devices and its memory.
 * Every save is against its sandbox's base, never against another save, so none depends on another. */
#pragma once

#include "base/json.h"
#include "store/folder.h"
#include "store/pack.h"

/* The disk comes first, so that it can still be booted when the rest is lost. */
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

/* Takes over `file`, and reads its manifest. ERR_DAMAGED if that is damaged. */
int save_open(int file, const char *name, Save *save, Error *err);
void save_close(Save *save);
#define _save_ _cleanup_(save_close)

/* From a Save with only its manifest and key, makes the draft's PART_SAVE and flushes it. */
int save_write(Save *save, const Layers content[SAVE_PARTS], const Files *bases, const Folder *draft,
               Error *err);

/* Makes the draft's PART_DISK and, unless `disk_only`, its PART_STATE and PART_MEMORY. ERR_DAMAGED if the
 * save or a base is damaged. */
int save_unpack(const Save *save, const Files *bases, bool disk_only, const Folder *draft, Error *err);
