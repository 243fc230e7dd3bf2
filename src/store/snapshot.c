#include "store/snapshot.h"

#include <unistd.h>

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "store/file_diff.h"

const Part snapshot_parts[] = {
    [SAVE_DISK] = PART_DISK, [SAVE_STATE] = PART_STATE, [SAVE_MEMORY] = PART_MEMORY};

/* A map is stored by one fiber at a time, so that none stores what another is storing.
 * It is identified by its inode, since it may have many names. */
typedef struct MapLock {
    struct stat file;
    bool is_held;
    LIST_ENTRY(MapLock) link;
} MapLock;

static LIST_HEAD(, MapLock) held_maps;
static Cond map_released;

static bool is_held(const struct stat *file) {
    const MapLock *other;
    LIST_FOREACH(other, &held_maps, link)
        if (other->file.st_ino == file->st_ino && other->file.st_dev == file->st_dev)
            return true;
    return false;
}

static int map_lock(MapLock *lock, int file) {
    if (file < 0 || fstat(file, &lock->file) < 0)
        return 0;
    while (is_held(&lock->file))
        TRY(cond_wait(&map_released, NEVER));
    LIST_INSERT_HEAD(&held_maps, lock, link);
    lock->is_held = true;
    return 0;
}

static void map_unlock(MapLock *lock) {
    if (!lock->is_held)
        return;
    LIST_REMOVE(lock, link);
    cond_broadcast(&map_released);
}

int snapshot_read_map(int file, PieceMap *ret) {
    _buf_ Buf bytes = {};
    size_t size = layers_of(file).size;
    TRY(size > MAX_OBJECT_SIZE ? ERR_DAMAGED : read_all_at(file, buf_reserve(&bytes, size + 1), size, 0));
    buf_commit(&bytes, size);
    return piece_map_decode(buf_str(&bytes), ret);
}

typedef struct {
    PieceMap *map;
    int file; /* the map's */
    const Files *previous, *files;
} MapJob;

static int read_now(void *argument) {
    const MapJob *job = argument;
    return snapshot_read_map(job->file, job->map);
}

static int write_now(void *argument) {
    const MapJob *job = argument;
    _buf_ Buf bytes = {};
    _close_ int out = TRY(open_at(AT_FDCWD, fd_path(job->file).text, O_WRONLY, 0));
    TRY(piece_map_encode(job->map, &bytes));
    TRY(write_all_at(out, buf_str(&bytes), 0));
    return ftruncate(out, (off_t)buf_len(&bytes)) < 0 ? negative_errno() : 0;
}

static int report(int result, Error *err) {
    return result < 0 ? fail_code(err, result, "cannot save to %s", home_path()) : 0;
}

static int write_new_map(const Folder *draft, const PieceMap *map, Error *err) {
    _close_ int file = TRY(part_new(draft, PART_MAP, err));
    return report(fiber_offload(write_now, &(MapJob){(PieceMap *)map, file}), err);
}

/* `before` is -1 if the map does not describe it. */
static int track_part(PieceMap *map, SavePart part, int before, int after) {
    _ranges_ Ranges changed = {}, data = {};
    uint64_t size = after < 0 ? 0 : layers_of(after).size;
    TRY(after < 0 ? 0 : file_data_ranges(after, &data));
    if (before < 0 || after < 0 || map->sizes[part] != size) {
        runs_free(&map->runs[part]);
    } else {
        TRY(file_differences(before, after, &changed));
        runs_set(&map->runs[part], &changed, ZEROES);
        ranges_intersect(&data, &changed);
    }
    runs_set(&map->runs[part], &data, NOT_STORED);
    map->sizes[part] = size;
    return 0;
}

static int track_now(void *argument) {
    const MapJob *job = argument;
    for (SavePart part = 0; part < SAVE_PARTS; part++)
        TRY(track_part(job->map, part, job->previous ? job->previous->of[snapshot_parts[part]] : -1,
                       job->files->of[snapshot_parts[part]]));
    piece_map_prune(job->map);
    return 0;
}

/* Returns false if there is no usable map. A map that is being stored is not waited for, since a fork must
 * not depend on the store. Its file is rewritten only at the end, and has a checksum. */
static bool load_map(const Files *snapshot, PieceMap *ret) {
    return snapshot && snapshot->of[PART_MAP] >= 0 &&
           fiber_offload(read_now, &(MapJob){ret, snapshot->of[PART_MAP]}) == 0;
}

static int load_or_make_map(const Files *snapshot, PieceMap *ret, Error *err) {
    return load_map(snapshot, ret) ? 0
                                   : report(fiber_offload(track_now, &(MapJob){ret, .files = snapshot}), err);
}

int snapshot_track(const Files *previous, const Folder *draft, Error *err) {
    _piece_map_ PieceMap map = {};
    _files_ Files files = FILES_CLOSED;
    TRY(files_open(draft, &files, err));
    MapJob job = {&map, .previous = load_map(previous, &map) ? previous : NULL, .files = &files};
    TRY(report(fiber_offload(track_now, &job), err));
    map.is_template = false;
    return write_new_map(draft, &map, err);
}

int snapshot_mark_as_template(const Folder *draft, Error *err) {
    _piece_map_ PieceMap map = {};
    _files_ Files files = FILES_CLOSED;
    TRY(files_open(draft, &files, err));
    TRY(load_or_make_map(&files, &map, err));
    map.is_template = true;
    ARRAY_FOR_EACH(object, &map.objects)
        object->use.is_template = true;
    return write_new_map(draft, &map, err);
}

int snapshot_share(const Files *snapshot, const Folder *to, Error *err) {
    static const Part parts[] = {PART_DISK, PART_STATE, PART_MEMORY, PART_MAP, PART_SAVED_AS};
    close(TRY(folder_open(to, err)));
    FOR_EACH(part, parts)
        TRY(snapshot->of[*part] < 0 ? 0 : part_share(to, *part, snapshot->of[*part], err));
    return 0;
}

int snapshot_store(const Files *snapshot, Hold *hold, uint64_t written[SAVE_PARTS], Transfer *transfer,
                   PieceMap *ret, Error *err) {
    _cleanup_(map_unlock) MapLock lock = {};
    int files[SAVE_PARTS];
    for (SavePart part = 0; part < SAVE_PARTS; part++)
        files[part] = snapshot->of[snapshot_parts[part]];
    TRY(map_lock(&lock, snapshot->of[PART_MAP]));
    TRY(load_or_make_map(snapshot, ret, err));
    int r = pieces_store(ret, files, hold, written, transfer, err);

    /* Also after a failure, so that the next attempt need not store the same pages again. */
    if (snapshot->of[PART_MAP] >= 0)
        fiber_offload(write_now, &(MapJob){ret, snapshot->of[PART_MAP]});
    return r;
}

int snapshot_store_if_shared(const Files *snapshot, Transfer *transfer, Error *err) {
    struct stat status;
    if (snapshot->of[PART_MAP] < 0 || fstat(snapshot->of[PART_MAP], &status) < 0 || status.st_nlink < 2)
        return 0;
    _hold_ Hold *hold = hold_new();
    _piece_map_ PieceMap map = {};
    return snapshot_store(snapshot, hold, (uint64_t[SAVE_PARTS]){}, transfer, &map, err);
}

typedef struct {
    const PieceMap *want;
    PieceMap have; /* what the files start out as */
    int files[SAVE_PARTS];
    Runs missing[SAVE_PARTS];
    Ranges stale[SAVE_PARTS];
} Fetch;

static void fetch_free(Fetch *fetch) {
    piece_map_free(&fetch->have);
    for (SavePart part = 0; part < SAVE_PARTS; part++) {
        fd_close(&fetch->files[part]);
        runs_free(&fetch->missing[part]);
        ranges_free(&fetch->stale[part]);
    }
}

/* A file that is right already is linked, so that guests go on sharing its pages in the host's memory. */
static int start_part(Fetch *fetch, SavePart part, int near, const Folder *draft, Error *err) {
    Part name = snapshot_parts[part];
    if (near < 0 || fetch->have.sizes[part] != fetch->want->sizes[part]) {
        runs_free(&fetch->have.runs[part]);
        near = -1;
    }
    piece_map_compare(&fetch->have, fetch->want, part, &fetch->missing[part], &fetch->stale[part]);
    if (near >= 0 && fetch->missing[part].count == 0 && fetch->stale[part].count == 0)
        return part_share(draft, name, near, err);
    TRY(near >= 0 ? part_copy(draft, name, layers_of(near), err) : 0);
    fetch->files[part] = TRY(part_open(draft, name, err));
    return 0;
}

static int finish_now(void *argument) {
    const Fetch *fetch = argument;
    for (SavePart part = 0; part < SAVE_PARTS; part++) {
        if (fetch->files[part] < 0)
            continue;
        TRY(file_punch(fetch->files[part], &fetch->stale[part]));
        if (ftruncate(fetch->files[part], (off_t)fetch->want->sizes[part]) < 0)
            return negative_errno();
    }
    return 0;
}

int snapshot_fetch(const PieceMap *map, const Files *near, bool disk_only, const Folder *draft,
                   SavePart *damaged, Transfer *transfer, Error *err) {
    _cleanup_(fetch_free) Fetch fetch = {map, .files = {-1, -1, -1}};
    bool is_known = load_map(near, &fetch.have);
    for (SavePart part = 0; part < (disk_only ? SAVE_DISK + 1 : SAVE_PARTS); part++)
        if (map->sizes[part] > 0)
            TRY(start_part(&fetch, part, is_known ? near->of[snapshot_parts[part]] : -1, draft, err));
    TRY(pieces_fetch(map, fetch.missing, fetch.files, damaged, transfer, err));
    TRY(report(fiber_offload(finish_now, &fetch), err));

    PieceMap fetched = *map;
    for (SavePart part = SAVE_DISK + 1; disk_only && part < SAVE_PARTS; part++) {
        fetched.sizes[part] = 0;
        fetched.runs[part] = (Runs){};
    }
    return write_new_map(draft, &fetched, err);
}
