/* Deletes the objects that nothing needs any more.
 *
 * A collection lists the objects that this home owns, scans the home for saves and maps, and deletes the
 * objects that none of them names. Saves go on being made meanwhile; holds.h says why that is safe. The files
 * themselves are the only record of what is in use, so no count can go wrong in a crash. If any save cannot
 * be read, nothing is deleted. */
#pragma once

#include "base/error.h"

/* A fiber that collects once at the start, and then soon after each request. It trims the cache of images
 * first. */
void collector_run(void *config);

/* Call it after deleting a save or a snapshot. It does not yield. */
void collector_request(void);

/* One collection. Yields. */
int collect(Error *err);
