/* Keeps the snapshots of things that are not in use, such as suspended sandboxes, so that using them again
 * takes no unpacking. Each has been saved, so any can be evicted. save_is_of() tells whether one is current.
 *
 * A name is one path component, and its user makes it unique. All calls but snapshot_cache_open() yield. */
#pragma once

#include "base/alloc.h"
#include "base/strv.h"
#include "store/folder.h"

/* Moves the snapshot, which must be in the work folder, into the cache. Then trims the cache to `limit`. */
void snapshot_cache_put(const char *name, const Folder *snapshot, uint64_t limit);

/* Leaves `ret` closed if there is no such snapshot. Open files stay usable after an eviction. */
void snapshot_cache_open(const char *name, Files *ret);

void snapshot_cache_remove(const char *name);

/* Does not yield. */
void snapshot_cache_list(Strv *names);

/* Evicts the least recently used until the rest take no more than `limit` bytes, and no more than the host's
 * disk has free. */
void snapshot_cache_trim(uint64_t limit);

/* The rest is for the cache of images (images.h) too, which shares that limit. */

typedef struct {
    Folder folder;
    uint64_t last_use, bytes;
} CacheEntry;

/* The most recently used come first. */
typedef ARRAY_OF(CacheEntry) CacheListing;

/* Adds the entries of the cache at that path. */
void cache_list(const char *cache, CacheListing *listing);
void cache_listing_free(CacheListing *listing);
#define _cache_listing_ _cleanup_(cache_listing_free)

uint64_t cache_limit_within_disk(uint64_t limit);
