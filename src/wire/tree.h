/* Folders as tar streams, for both the agent and the CLI. libarchive reads and writes the format, and this
 * file alone touches the disk. Modes, times, symbolic links and hard links are kept; owners are not. */
#pragma once

#include <sys/types.h>

#include "base/buf.h"
#include "base/error.h"
#include "base/strv.h"

typedef struct {
    /* Takes a piece, or gives the next one: an empty one at the end. */
    int (*transfer)(void *context, Str *piece, Error *err);
    void *context;
} TreeStream;

/* The entries are named after the last part of `path`. Sockets, pipes and devices are left out. A file
 * of the kernel's, as in /proc and /sys, has the size that reading it gives. */
int tree_pack(const char *path, TreeStream out, Error *err);

typedef enum {
    TREE_KEEP,
    TREE_SKIP,
    TREE_LOOK_INSIDE, /* a folder that is left out, though what it holds may not be */
} TreeChoice;

/* A file, folder or link on its way into or out of a stream. */
typedef struct {
    const char *path; /* on the disk. When unpacking, it is absolute and leads through no link. */
    mode_t type;      /* S_IFREG, S_IFDIR or S_IFLNK */
    bool is_named;    /* the caller named this very entry */
    Buf content;      /* see TREE_PASS_CONTENT */

    /* For unpacking. */
    const char *destination; /* what the whole stream becomes; in the form of `path` */
    const char *target;      /* of a symbolic link */
    bool has_content;        /* it is a file of up to TREE_MAX_SHOWN bytes, and `content` holds them */
    bool is_hard_link;
    bool is_stray_link; /* a hard link to a file that this stream did not make */
    const char *suffix; /* the filter may set this, to have it added to the file's name */
} TreeEntry;

#define TREE_MAX_SHOWN MIB
#define TREE_MAX_DEPTH 512

enum {
    TREE_LEAVE_OUT,
    TREE_PASS,
    TREE_PASS_CONTENT, /* with what the filter has left in `content`, in the place of the file's own bytes */
};

typedef struct {
    int (*judge)(void *context, TreeEntry *entry, Error *err); /* returns one of those, or fails */
    void *context;
} TreeFilter;

typedef struct {
    uid_t uid;
    gid_t gid;
} TreeOwner;

typedef struct {
    Strv paths, names;                                           /* what each is called in the stream */
    TreeChoice (*choose)(const void *context, const char *path); /* may be NULL */
    const void *context;
    bool is_for_digest; /* leaves out times and owners */
    const TreeFilter *filter;
} TreeSources;

int tree_pack_sources(const TreeSources *sources, TreeStream out, Error *err);
void tree_sources_free(TreeSources *sources);

typedef struct {
    const char *path;

    /* With no name, the entries go into the folder `path`. With one, the archive is a single file or folder
     * whose own name is ignored: it becomes `path`/`name` if `path` is a folder, and otherwise `path`. */
    const char *name;
    bool merge; /* a folder becomes `path` itself in any case */

    const TreeFilter *filter; /* may be NULL */
    const TreeOwner *owner;   /* of all that is made; may be NULL */
} TreeDestination;

/* The archive is not trusted. Nothing is written outside the destination, no link is followed, and no
 * set-id bit, device or pipe is made. */
int tree_unpack(const TreeDestination *destination, TreeStream in, Error *err);

/* Whether `path` has too many parts to be walked on a fiber's stack. */
bool tree_is_too_deep(const char *path);

/* The last part of `path`, or "." if it names none. The caller frees it. */
char *tree_name(const char *path);
