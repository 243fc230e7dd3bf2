/* A sandbox's checkpoints. Each is a save (see save.h) in a subfolder of the sandbox's folder, named by
 * the checkpoint's id. */
#pragma once

#include "store/save.h"

/* Gives [{"id", "created", "automatic", "memory_bytes", "disk_bytes", ...}], oldest first. A checkpoint
 * whose manifest cannot be read has only "id", "created" and "damaged". */
int checkpoints_list(const Folder *sandbox, json_t **ret, Error *err);
/* Adds their paths from the sandbox's folder, oldest first. */
int checkpoints_list_paths(const Folder *sandbox, Strv *paths);

json_t *checkpoint_describe(const char *id, const Save *save);

/* -ENOENT if there is no such checkpoint. */
int checkpoint_open(const Folder *sandbox, const char *id, Save *ret, Error *err);
int no_such_checkpoint(const char *id, Error *err);

/* Moves the draft's PART_SAVE into place. This and checkpoint_remove() yield. */
int checkpoint_add(const Folder *sandbox, const char *id, const Folder *draft, Error *err);
int checkpoint_remove(const Folder *sandbox, const char *id, Error *err);

typedef struct {
    uint64_t checkpoints, suspension;
} SavesSize;

bool has_saves(const Folder *sandbox);

/* The bytes that the sandbox's saves take. What several share counts once, and its template's not at all.
 * Yields. */
SavesSize saves_size(const Folder *sandbox);
