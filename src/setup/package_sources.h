/* Fills the groups `packages` and `go` with the hosts that package managers download from.
 * config/host_groups.h reads the result.
 *
 * Airlock has no list of registries. The defaults come from Debian's own tools while `base` is built, and
 * never from a tenant's image, which could name any host. The host's settings for a tool replace its
 * defaults. templates/base/package_sources.py finds both. These calls block. */
#pragma once

#include "base/error.h"

/* The script, below templates/, and the file in the folder of `base` that keeps the defaults. */
#define PACKAGE_SOURCES_SCRIPT "base/package_sources.py"
#define PACKAGE_DEFAULTS "package_defaults"

/* Once recorded they stay as they are, so that no upgrade opens another host by itself. */
bool package_sources_are_recorded(void);

int package_sources_record(Error *err);
