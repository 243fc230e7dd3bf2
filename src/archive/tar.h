/* What packing and unpacking have in common. Files and folders travel between the CLI and guest init as tar
 * streams. libarchive reads and writes the format, but only pack.c and unpack.c touch the disk. Modes, times,
 * symbolic links, hard links and holes are kept; owners are not. */
#pragma once

#include <sys/types.h>

#include "base/buf.h"
#include "base/error.h"

#define TAR_MAX_CONTENT MIB /* of a file that a filter gets to see */
#define TAR_MAX_DEPTH 512

/* Where the bytes go, or where they come from. */
typedef struct {
    /* A sink consumes `*piece`. A source sets it, and sets an empty one at the end. It may yield. */
    int (*transfer)(void *context, Str *piece, Error *err);
    void *context;
} TarStream;

/* A file, folder or link, as a filter sees it. */
typedef struct {
    const char *path; /* on the disk. When unpacking, it is absolute and leads through no link. */
    mode_t type;      /* S_IFREG, S_IFDIR or S_IFLNK */
    bool is_named;    /* the user named this entry itself, and not a folder above it */
    Buf content;      /* see TAR_PASS_CONTENT */

    /* Only when unpacking. */
    const char *destination; /* what the whole stream becomes; in the form of `path` */
    const char *target;      /* of a symbolic link */
    bool has_content;        /* it is a file of up to TAR_MAX_CONTENT bytes, and `content` holds them */
    bool is_hard_link;
    bool is_stray_link; /* a hard link to a file that this stream did not make */
    const char *suffix; /* the filter may set this, to have it added to the file's name */
} TarEntry;

void tar_entry_free(TarEntry *entry);

enum {
    TAR_LEAVE_OUT,
    TAR_PASS,
    TAR_PASS_CONTENT, /* with what the filter has left in `content`, instead of the file's own bytes */
};

typedef struct {
    int (*judge)(void *context, TarEntry *entry, Error *err); /* returns one of those, or fails */
    void *context;
} TarFilter;

/* Whether `path` has too many parts to be walked on a fiber's stack. */
bool tar_path_is_too_deep(const char *path);

/* The last part of `path`, or "." if it names none. The caller frees it. */
char *tar_base_name(const char *path);

/* For pack.c and unpack.c: joins a libarchive handle to a stream. */
typedef struct {
    TarStream stream;
    struct archive *archive;
    int failure; /* of the stream, which has then filled `err` */
    Error *err;
} TarTransfer;

/* After a libarchive call has failed: the stream's own failure if that was the cause, or else libarchive's.
 */
int tar_transfer_failure(const TarTransfer *transfer);
