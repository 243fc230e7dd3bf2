/* The saves of version 1 (save_v1.h) that a sandbox's or a template's folder still has, and their bases. */
#pragma once

#include "base/strv.h"
#include "store/folder.h"

/* Adds the paths of those among its PART_SAVE and its checkpoints. Does not yield. */
void old_saves_list(const Folder *folder, Strv *paths);

/* Puts the draft's PART_SAVE in the place of the one at `path`. Yields. */
int old_save_replace(const char *path, const Folder *draft, Error *err);

/* Deletes the bases, unless a save in the folder may still need them. Yields. */
void old_saves_drop_bases(const Folder *folder);
