/* A sandbox's checkpoints: saves in a folder within its own, each named by its id. */
#pragma once

#include "store/save.h"

/* [{"id", "created", "automatic", "memory_bytes", "disk_bytes", ...}], oldest first. One whose manifest
 * cannot be read has "damaged" instead of most of that. */
int checkpoints_list(const Folder *sandbox, json_t **ret, Error *err);
json_t *checkpoint_describe(const char *id, const Save *save);

/* -ENOENT if there is no such checkpoint. */
int checkpoint_open(const Folder *sandbox, const char *id, Save *ret, Error *err);

/* Takes the draft's PART_SAVE. */
int checkpoint_add(const Folder *sandbox, const char *id, const Folder *draft, Error *err);
int checkpoint_remove(const Folder *sandbox, const char *id, Error *err);

typedef struct {
    uint64_t checkpoints, suspension;
} SavesSize;

SavesSize saves_size(const Folder *sandbox);
