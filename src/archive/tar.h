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
} TarStream;

/* The entries are named after the last part of `path`. Sockets, pipes and devices are left out. A file
 * of the kernel's, as in /proc and /sys, has the size that reading it gives. */
int tar_pack(const char *path, TarStream out, Error *err);

typedef enum {
    TAR_KEEP,
    TAR_SKIP,
    TAR_LOOK_INSIDE, /* a folder that is left out, though what it holds may not be */
} TarChoice;

/* A file, folder or link on its way into or out of a stream. */
typedef struct {
    const char *path; /* on the disk. When unpacking, it is absolute and leads through no link. */
    mode_t type;      /* S_IFREG, S_IFDIR or S_IFLNK */
    bool is_named;    /* the caller named this very entry */
    Buf content;      /* see TAR_PASS_CONTENT */

    /* For unpacking. */
    const char *destination; /* what the whole stream becomes; in the form of `path` */
    const char *target;      /* of a symbolic link */
    bool has_content;        /* it is a file of up to TAR_MAX_CONTENT bytes, and `content` holds them */
    bool is_hard_link;
    bool is_stray_link; /* a hard link to a file that this stream did not make */
    const char *suffix; /* the filter may set this, to have it added to the file's name */
} TarEntry;

#define TAR_MAX_CONTENT MIB
#define TAR_MAX_DEPTH 512

enum {
    TAR_LEAVE_OUT,
    TAR_PASS,
    TAR_PASS_CONTENT, /* with what the filter has left in `content`, in the place of the file's own bytes */
};

typedef struct {
    int (*judge)(void *context, TarEntry *entry, Error *err); /* returns one of those, or fails */
    void *context;
} TarFilter;

typedef struct {
    uid_t uid;
    gid_t gid;
} FileOwner;

typedef struct {
    Strv paths, names;                                          /* what each is called in the stream */
    TarChoice (*choose)(const void *context, const char *path); /* may be NULL */
    const void *context;
    bool is_for_digest; /* leaves out times and owners */
    const TarFilter *filter;
} TarSources;

int tar_pack_sources(const TarSources *sources, TarStream out, Error *err);
void tar_sources_free(TarSources *sources);

typedef struct {
    const char *path;

    /* With no name, the entries go into the folder `path`. With one, the archive is a single file or folder
     * whose own name is ignored: it becomes `path`/`name` if `path` is a folder, and otherwise `path`. */
    const char *name;
    bool merge; /* a folder becomes `path` itself in any case */

    const TarFilter *filter; /* may be NULL */
    const FileOwner *owner;  /* of all that is made; may be NULL */
} TarDestination;

/* The archive is not trusted. Nothing is written outside the destination, no link is followed, and no
 * set-id bit, device or pipe is made. */
int tar_unpack(const TarDestination *destination, TarStream in, Error *err);

/* Whether `path` has too many parts to be walked on a fiber's stack. */
bool tar_path_is_too_deep(const char *path);

/* The last part of `path`, or "." if it names none. The caller frees it. */
char *tar_base_name(const char *path);
