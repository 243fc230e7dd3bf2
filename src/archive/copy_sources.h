/* Finds and packs the files that a Dockerfile's COPY names: in the build context for the CLI, and in an
 * earlier stage for guest init. */
#pragma once

#include "archive/pack.h"

/* Fill in the first group, and leave the rest zero. It owns all that it points to. */
typedef struct {
    char *root;         /* absolute, with no link in it. No link is followed out of it. */
    Strv ignored;       /* patterns as in dockerignore.h, for paths from the root */
    Strv excluded;      /* the same, for the names that the files get in the stream */
    bool keeps_parents; /* COPY --parents */

    TarSources found;
} CopySources;

/* Adds what `pattern` matches. A folder gets the name ".", so that its contents are copied, and a file gets
 * its base name. With `keeps_parents` each gets its path instead: from the root, or from the pattern's "/./".
 * Only a pattern with wildcards may match nothing. */
int copy_sources_add(CopySources *sources, const char *pattern, Error *err);

/* Whether that is the name, in a stream, of a folder that only leads to what was matched. It goes without its
 * other contents, and leaves alone a folder that is already at its destination. */
bool copy_name_is_parent(const char *name);

/* `is_for_digest` is as in TarSources. */
int copy_sources_pack(const CopySources *sources, bool is_for_digest, TarStream out, Error *err);

void copy_sources_free(CopySources *sources);
#define _copy_sources_ _cleanup_(copy_sources_free)
