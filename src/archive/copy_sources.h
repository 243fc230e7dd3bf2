/* What a Dockerfile's COPY takes: from the build's folder by the CLI, or from an earlier stage by the agent.
 */
#pragma once

#include "archive/tar.h"

/* Adds all below `root` that `pattern` matches and `sources` would choose. No link leads out of `root`, which
 * is absolute and has none itself. A folder is named ".", so that what it holds is copied; a file has its
 * bare name. Only a pattern with wildcards may match nothing. */
int copy_sources_add(TarSources *sources, const char *root, const char *pattern, Error *err);
