/* The files that make up a guest. Sandboxes, snapshots, templates and drafts are each a folder with some of
 * them. What several of those share is a hard link, and so goes when the last of them does. */
#pragma once

#include "base/error.h"
#include "store/sparse.h"

typedef enum {
    PART_IMAGE,
    PART_BASE_DISK, /* as the guest first had them; its saves hold only what differs */
    PART_BASE_MEMORY,
    PART_DISK,
    PART_MEMORY, /* as it was last restored */
    PART_STATE,
    PART_CHANGES, /* see VmFile */
    PART_CAPTURE,
    PART_FULL_COPY, /* its presence says that PART_CHANGES began as a copy of PART_MEMORY */
    PART_NAMES,
    PART_SPENT,
    PART_COOKIES,
    PART_SAVE,    /* its presence says that a sandbox is suspended */
    PART_RESUMED, /* that save after a resume, until the guest has answered */
    PART_RECORD,  /* these two: see sandboxes.h */
    PART_UNFINISHED,
    PART_CONTENT, /* in the build cache; see build_cache.h */
    PART_COUNT,
} Part;

extern const char *const part_names[PART_COUNT];

typedef struct {
    char path[256];
} Folder;

Folder folder_at(const char *format, ...) _printf_(1, 2);

/* Negative for those that are absent. */
typedef struct {
    int of[PART_COUNT];
} Files;

#define FILES_CLOSED ((Files){{[0 ... PART_COUNT - 1] = -1}})

/* For reading. */
int files_open(const Folder *folder, Files *ret, Error *err);
void files_close(Files *files);
#define _files_ _cleanup_(files_close)

/* Makes it if need be, and returns a descriptor. */
int folder_open(const Folder *folder, Error *err);

bool folder_has(const Folder *folder, Part part);

/* Each returns a descriptor for writing. A new part is empty, and replaces any other. */
int part_open(const Folder *folder, Part part, Error *err);
int part_new(const Folder *folder, Part part, Error *err);

/* The file must be the server's own. */
int part_link(const Folder *folder, Part part, int file, Error *err);
int part_copy(const Folder *folder, Part part, Layers content, Error *err);
int part_move(const Folder *from, const Folder *to, Part part, Error *err);
int part_rename(const Folder *folder, Part from, Part to, Error *err);
int part_remove(const Folder *folder, Part part, Error *err);

/* Makes a part, or the folder's list of them, survive a power cut. */
int part_flush(const Folder *folder, Part part, Error *err);
int folder_flush(const Folder *folder, Error *err);

/* Flushes all in it, and puts it in the place of `to`. `draft` then has whatever was there. */
int folder_commit(const Folder *draft, const Folder *to, Error *err);

int folder_remove(const Folder *folder, Error *err);

/* Makes it a draft, so that it is gone at once however long its removal takes. */
int folder_move_to_drafts(const Folder *folder, Folder *draft, Error *err);

/* A folder for work in progress, which the next server removes if this one cannot. */
int draft_new(Folder *ret, Error *err);
void draft_discard(Folder *draft);
#define _draft_ _cleanup_(draft_discard)
