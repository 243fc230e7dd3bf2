/* Makes files and folders from a tar stream that is not trusted. Nothing is written outside the destination,
 * no link in the stream is followed, and no set-id bit, device or pipe is made. These calls block on the
 * disk, and yield only where the stream or the filter does. */
#pragma once

#include "archive/tar.h"
#include "base/sudo.h"

typedef struct {
    const char *path;

    /* With no name, the entries go into the folder `path`. With one, the archive is a single file or folder
     * whose own name is ignored: it becomes `path`/`name` if `path` is a folder, and otherwise `path`. */
    const char *name;
    bool merge; /* a folder becomes `path` itself in any case */

    const TarFilter *filter; /* may be NULL */
    const FileOwner *owner;  /* of all that is made; may be NULL */

    /* Lets that single entry be a symbolic link. Whoever named the destination will follow it, so this is
     * only for a stream from a trusted side. */
    bool may_be_link;
} TarDestination;

int tar_unpack(const TarDestination *destination, TarStream in, Error *err);

/* As if unpacking an archive of one symbolic link. The caller vouches for `target`. */
int tar_unpack_link(const TarDestination *destination, const char *target, Error *err);
