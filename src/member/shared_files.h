/* Moves the small files of a folder to and from a message (protocol/file_list.h). Every call that takes an
 * Error yields. */
#pragma once

#include "base/alloc.h"
#include "protocol/file_list.h"
#include "store/folder.h"
#include "store/holds.h"

/* Files that are open, so that what is read later is the folder as it was at one moment. Zero is the empty
 * set. */
typedef struct {
    char name[48];
    int file;
} SharedFile;
typedef ARRAY_OF(SharedFile) SharedFiles;

/* Opens those that the folder has, with its checkpoints, the oldest first. It does not yield. */
int shared_files_open(const Folder *folder, SharedFiles *ret, Error *err);
void shared_files_close(SharedFiles *files);
#define _shared_files_ _cleanup_(shared_files_close)

/* A text that changes whenever the file does. */
json_t *shared_file_version(const SharedFile *file);

int shared_file_add(const SharedFile *file, json_t *list, Buf *bytes, Error *err);

/* Claims the objects of the saves in `list` for this node, and writes the files into the draft. `hold` keeps
 * the objects until the collector can find the files in their place. */
int shared_files_write(const json_t *list, Str bytes, Hold *hold, const Folder *draft, Error *err);
