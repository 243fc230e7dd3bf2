/* Reads the saves of release 0.1.0. Each is a whole guest in one file: a manifest, and three packs (pack.h)
 * of the differences from the PART_BASE_DISK and PART_BASE_MEMORY beside it. */
#pragma once

#include "store/folder.h"
#include "store/piece_map.h"

#define SAVE_V1_FIRST_LINE "airlock-save 01\n"

/* Gives the manifest's text and the lengths of the packs. Fails with -ENODATA if they are damaged. */
int save_v1_read_head(int file, Buf *manifest, uint64_t lengths[SAVE_PARTS]);

/* As save_unpack(). `key` is empty unless it is encrypted. The snapshot has no map, so its first save is a
 * whole one. Yields. */
int save_v1_unpack(int file, const char *name, Str key, const Folder *beside, bool disk_only,
                   const Folder *draft, Error *err);

/* Links the bases into another folder that is to have the save. */
int save_v1_link_bases(const Folder *from, const Folder *to, Error *err);
