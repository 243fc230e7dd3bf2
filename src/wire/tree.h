/* Folders as tar streams, for both the agent and the CLI. libarchive reads and writes the format, and this
 * file alone touches the disk. Modes, times, symbolic links and hard links are kept; owners are not. */
#pragma once

#include "base/error.h"
#include "base/strv.h"

typedef struct {
    /* Takes a piece, or gives the next one: an empty one at the end. */
    int (*transfer)(void *context, Str *piece, Error *err);
    void *context;
} TreeStream;

/* The entries are named after the last part of `path`. Sockets, pipes and devices are left out. */
int tree_pack(const char *path, TreeStream out, Error *err);

typedef enum {
    TREE_KEEP,
    TREE_SKIP,
    TREE_LOOK_INSIDE, /* a folder that is left out, though what it holds may not be */
} TreeChoice;

typedef struct {
    Strv paths, names;                                           /* what each is called in the stream */
    TreeChoice (*choose)(const void *context, const char *path); /* may be NULL */
    const void *context;
    bool is_for_digest; /* leaves out times and owners */
} TreeSources;

int tree_pack_sources(const TreeSources *sources, TreeStream out, Error *err);
void tree_sources_free(TreeSources *sources);

typedef struct {
    const char *path;

    /* With no name, the entries go into the folder `path`. With one, the archive is a single file or folder
     * whose own name is ignored: it becomes `path`/`name` if `path` is a folder, and otherwise `path`. */
    const char *name;
    bool merge; /* a folder becomes `path` itself in any case */
} TreeDestination;

/* The archive is not trusted. Nothing is written outside the destination, no link is followed, and no
 * set-id bit, device or pipe is made. */
int tree_unpack(const TreeDestination *destination, TreeStream in, Error *err);

/* The last part of `path`, or "." if it names none. The caller frees it. */
char *tree_name(const char *path);
