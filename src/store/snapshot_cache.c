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

typedef struct {
    const char *name;
    uint64_t last_use, bytes;
} Entry;

typedef struct {
    Strv names;
    ARRAY_OF(Entry) entries; /* most recently used first */
} Listing;

static int compare_entries(const void *one, const void *other) {
    const Entry *a = one, *b = other;
    return (a->last_use < b->last_use) - (a->last_use > b->last_use);
}

/* Blocks that files share are counted for each, so the cache is at most as large as this says. */
static int list_now(void *argument) {
    Listing *listing = argument;
    TRY(list_folder(AT_FDCWD, WORK_CACHE, &listing->names));
    FOR_EACH_OF(name, listing->names.items, listing->names.count) {
        Folder folder = folder_of(*name);
        struct stat status = {};
        stat(folder.path, &status);
        Entry entry = {*name, (uint64_t)status.st_mtime * SEC + (uint64_t)status.st_mtim.tv_nsec / 1000};
        for (Part part = 0; part < PART_COUNT; part++)
            entry.bytes += (uint64_t)part_stat(&folder, part).st_blocks * 512;
        ARRAY_PUSH(&listing->entries, entry);
    }
    if (listing->entries.items)
        qsort(listing->entries.items, listing->entries.count, sizeof(Entry), compare_entries);
    return 0;
}

void snapshot_cache_trim(uint64_t limit) {
    Listing listing = {};
    uint64_t room = 0, kept = 0;
    store_free_space(&room);
    limit = MIN(limit, room - MIN(room, DISK_RESERVE));
    fiber_offload(list_now, &listing);
    ARRAY_FOR_EACH(entry, &listing.entries) {
        if (kept + entry->bytes > limit)
            snapshot_cache_remove(entry->name);
        else
            kept += entry->bytes;
    }
    free(listing.entries.items);
    strv_free(&listing.names);
}
