/* Writes files and folders as a tar stream. Sockets, pipes and devices are left out. A file of the kernel's,
 * as in /proc and /sys, has the size that reading it gives. These calls block on the disk, and yield only
 * where the stream or the filter does. */
#pragma once

#include "archive/tar.h"
#include "base/strv.h"

typedef enum {
    TAR_KEEP,
    TAR_SKIP,
    TAR_LOOK_INSIDE, /* a folder that is left out, though what it holds may not be */
} TarChoice;

typedef struct {
    Strv paths;
    Strv names; /* what each is called in the stream */

    /* May be NULL. `path` is the item `source` of `paths`, or lies below that. */
    TarChoice (*choose)(const void *context, size_t source, const char *path);
    const void *context;
    bool is_for_digest;      /* the same content gives the same bytes: no times, no owners, no holes */
    bool keeps_named_links;  /* otherwise a link in `paths` is followed */
    const TarFilter *filter; /* may be NULL */
} TarSources;

int tar_pack_sources(const TarSources *sources, TarStream out, Error *err);
void tar_sources_free(TarSources *sources);

/* One file or folder, under the last part of `path`. */
int tar_pack(const char *path, TarStream out, Error *err);
