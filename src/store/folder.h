/* The files that make up a guest: its image, disk, memory and so on. Each kind of file is a Part with a fixed
 * name. A sandbox, a snapshot, a template and a build cache entry are each a Folder that holds some of the
 * parts. Folders share a file through hard links, so it is deleted with the last folder that uses it.
 *
 * A new folder is built as a draft and then renamed into place, so a crash never leaves half of one. The
 * caller closes every descriptor that these calls return. */
#pragma once

#include <sys/stat.h>

#include "base/error.h"
#include "store/sparse.h"

typedef enum {
    PART_IMAGE,       /* the template's read-only root filesystem */
    PART_IMAGE_SAVE,  /* a save of that, if it is in the store; see sandbox/images.h */
    PART_BASE_DISK,   /* what the disks of version 1 saves are differences from; see save_v1.h */
    PART_BASE_MEMORY, /* the same for memory */
    PART_DISK,        /* the writable disk */
    PART_MEMORY,      /* the memory as it was last restored */
    PART_STATE,       /* the state of the CPUs and devices that goes with PART_MEMORY */
    PART_MAP,         /* see snapshot.h */
    PART_SAVED_AS,    /* the digest of a save that has just what this snapshot has */
    PART_CHANGES,     /* pages of memory that have changed, on their way into a snapshot */
    PART_CAPTURE,     /* the state of the CPUs and devices at the last capture */
    PART_FULL_COPY,   /* empty; if present, PART_CHANGES began as a full copy of PART_MEMORY */
    PART_NAMES,       /* the gateway's table of DNS names */
    PART_SPENT,       /* how much of its budget the sandbox has used */
    PART_COOKIES,     /* the gateway's cookie jar */
    PART_SAVE,        /* a save (see save.h); a sandbox that has one is suspended */
    PART_RESUMED,     /* that save, kept after a resume until the guest has answered */
    PART_RECORD,      /* see sandboxes.h */
    PART_UNFINISHED,  /* see sandboxes.h */
    PART_CONTENT,     /* see build_cache.h */
    PART_AHEAD,       /* a save that another node is fetching, before the sandbox moves there */
    PART_COUNT,
} Part;

extern const char *const part_names[PART_COUNT];

/* A path from the home, passed by value. It usually names a folder. */
typedef struct {
    char path[256];
} Folder;

Folder folder_at(const char *format, ...) _printf_(1, 2);
Folder part_path(const Folder *folder, Part part);

/* A descriptor for each part of a folder, or a negative number if the part is absent. */
typedef struct {
    int of[PART_COUNT];
} Files;

#define FILES_CLOSED ((Files){{[0 ... PART_COUNT - 1] = -1}})

/* Opens every part for reading. */
int files_open(const Folder *folder, Files *ret, Error *err);
void files_close(Files *files);
#define _files_ _cleanup_(files_close)

/* Creates the folder if it is missing, and returns a descriptor. */
int folder_open(const Folder *folder, Error *err);

bool folder_has(const Folder *folder, Part part);

/* All zeroes if the part is absent. */
struct stat part_stat(const Folder *folder, Part part);

int part_open_readonly(const Folder *folder, Part part);

/* Opens the part for reading and writing, and creates it if it is missing. */
int part_open(const Folder *folder, Part part, Error *err);

/* Hard-links `file`, which the server's uid must own. */
int part_link(const Folder *folder, Part part, int file, Error *err);

/* Moves the folder among the drafts, so that it disappears at once however long deleting it takes. The caller
 * discards `draft`. */
int folder_move_to_drafts(const Folder *folder, Folder *draft, Error *err);

/* Creates an empty draft. A work draft is on the work filesystem, for a guest's disk and memory. */
int draft_new(Folder *ret, Error *err);
int work_draft_new(Folder *ret, Error *err);

bool is_in_work_folder(const Folder *path);

/* Whether a file of that name, in the folder at that path, is a save. */
bool is_save_file(const char *folder, const char *name);

/* Every call below yields. */

/* Replaces the part with an empty file, and opens that for reading and writing. */
int part_new(const Folder *folder, Part part, Error *err);

/* A copy shares the blocks of the original where the filesystem can. */
int part_copy(const Folder *folder, Part part, Layers content, Error *err);

/* For a file that never changes: links it, or copies it if that cannot be done. */
int part_share(const Folder *folder, Part part, int file, Error *err);

int part_move(const Folder *from, const Folder *to, Part part, Error *err);
int part_rename(const Folder *folder, Part from, Part to, Error *err);

/* Both succeed if there is nothing to remove. */
int part_remove(const Folder *folder, Part part, Error *err);
int folder_remove(const Folder *folder, Error *err);

/* These make a part's content, or the folder's list of parts, survive a power cut. */
int part_flush(const Folder *folder, Part part, Error *err);
int folder_flush(const Folder *folder, Error *err);

/* Flushes the draft and atomically swaps it with `to`. Afterwards `draft` holds whatever `to` held. */
int folder_commit(const Folder *draft, const Folder *to, Error *err);

/* The same without flushing, for a folder that is not trusted after a power cut. */
int folder_swap(const Folder *draft, const Folder *to, Error *err);

void draft_discard(Folder *draft);
#define _draft_ _cleanup_(draft_discard)

/* Deletes the drafts that an earlier server left behind. Call it at start-up, before any new one is made. */
void drafts_remove_all(void);
