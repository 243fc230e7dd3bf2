/* Finds the files that a Dockerfile's COPY names: in the build context for the CLI, and in an earlier stage
 * for guest init. */
#pragma once

#include "archive/pack.h"

/* Adds everything below `root` that `pattern` matches and `sources` would choose. `root` is absolute and has
 * no link in it, and no link is followed out of it. A folder gets the name ".", so that its contents are
 * copied; a file gets its base name. Only a pattern with wildcards may match nothing. */
int copy_sources_add(TarSources *sources, const char *root, const char *pattern, Error *err);
