#include "store/snapshot_cache.h"

#include "async/fiber.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "store/layout.h"

static Folder folder_of(const char *name) {
    return folder_at(WORK_CACHE "/%s", name);
}

/* The commit flushes it. Otherwise a power cut could leave files that lack data, under a label that vouches
 * for them. */
void snapshot_cache_put(const char *name, const Folder *snapshot, uint64_t limit) {
    Folder place = folder_of(name);
    if (limit > 0 && folder_commit(snapshot, &place, NULL) == 0)
        utimensat(AT_FDCWD, place.path, NULL, 0);
    folder_remove(snapshot, NULL);
    snapshot_cache_trim(limit);
}

void snapshot_cache_open(const char *name, Files *ret) {
    Folder folder = folder_of(name);
    if (utimensat(AT_FDCWD, folder.path, NULL, 0) == 0) /* records the use, for eviction */
        files_open(&folder, ret, NULL);
}

void snapshot_cache_remove(const char *name) {
    _draft_ Folder draft = {};
    Folder folder = folder_of(name);
    if (path_exists(folder.path))
        folder_move_to_drafts(&folder, &draft, NULL);
}

static int compare_entries(const void *one, const void *other) {
    const CacheEntry *a = one, *b = other;
    return (a->last_use < b->last_use) - (a->last_use > b->last_use);
}

typedef struct {
    const char *cache;
    CacheListing *listing;
} ListJob;

/* Blocks that files share are counted for each, so the cache is at most as large as this says. */
static int list_now(void *argument) {
    const ListJob *job = argument;
    _strv_ Strv names = {};
    TRY(list_folder(AT_FDCWD, job->cache, &names));
    FOR_EACH_OF(name, names.items, names.count) {
        CacheEntry entry = {folder_at("%s/%s", job->cache, *name)};
        struct stat status = {};
        stat(entry.folder.path, &status);
        entry.last_use = (uint64_t)status.st_mtime * SEC + (uint64_t)status.st_mtim.tv_nsec / 1000;
        for (Part part = 0; part < PART_COUNT; part++)
            entry.bytes += (uint64_t)part_stat(&entry.folder, part).st_blocks * 512;
        ARRAY_PUSH(job->listing, entry);
    }
    if (job->listing->items)
        qsort(job->listing->items, job->listing->count, sizeof(CacheEntry), compare_entries);
    return 0;
}

void cache_list(const char *cache, CacheListing *listing) {
    fiber_offload(list_now, &(ListJob){cache, listing});
}

void cache_listing_free(CacheListing *listing) {
    free(TAKE(listing->items));
}

uint64_t cache_limit_within_disk(uint64_t limit) {
    uint64_t room = 0;
    store_free_space(&room);
    return MIN(limit, room - MIN(room, DISK_RESERVE));
}

void snapshot_cache_trim(uint64_t limit) {
    _cache_listing_ CacheListing listing = {};
    uint64_t kept = 0;
    limit = cache_limit_within_disk(limit);
    cache_list(WORK_CACHE, &listing);
    ARRAY_FOR_EACH(entry, &listing) {
        if (kept + entry->bytes > limit)
            snapshot_cache_remove(strrchr(entry->folder.path, '/') + 1);
        else
            kept += entry->bytes;
    }
}

void snapshot_cache_list(Strv *names) {
    list_folder(AT_FDCWD, WORK_CACHE, names);
}
