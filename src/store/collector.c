#include "store/collector.h"

#include <dirent.h>
#include <unistd.h>

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "store/failure_point.h"
#include "store/image_copies.h"
#include "store/images.h"
#include "store/layout.h"
#include "store/save.h"

#define DELAY (500 * MSEC) /* so that a burst of removals takes one collection */
#define RETRY_TIME (1 * MINUTE)

enum {
    REST_FACTOR = 20, /* scans take at most one part in this many of the time */
    MAX_DEPTH = 6,
};

static bool is_requested = true;
static Cond requested;
static usec_t scan_time;

typedef struct {
    ObjectId *unused;
    size_t count;
    json_t *needed;
    Error *err;
} Scan;

static int mark_save(Scan *scan, int file) {
    ObjectUses objects = {};
    int r = save_list_objects(file, &objects);
    ARRAY_FOR_EACH(use, &objects)
        id_set_add(scan->needed, &use->id);
    free(objects.items);
    return r;
}

/* A map's objects are kept only so that the next save is small. One that is missed is stored again. */
static int mark_map(Scan *scan, int file) {
    _piece_map_ PieceMap map = {};
    snapshot_read_map(file, &map);
    ARRAY_FOR_EACH(object, &map.objects)
        id_set_add(scan->needed, &object->use.id);
    return 0;
}

static bool is_skipped(const char *path) {
    static const char *const without_saves[] = {STATE_AUDIT, STATE_OBJECTS, STATE_BUILD_CACHE, STATE_DRAFTS};
    FOR_EACH(other, without_saves)
        if (streq(path, *other))
            return true;
    return false;
}

static void closedirp(DIR **entries) {
    if (*entries)
        closedir(*entries);
}

static bool is_regular(const struct dirent *entry, const Folder *path) {
    struct stat status;
    if (entry->d_type == DT_REG || entry->d_type == DT_DIR)
        return entry->d_type == DT_REG;
    return stat(path->path, &status) == 0 && S_ISREG(status.st_mode);
}

/* Whatever vanishes during the scan has been deleted, or is held. With `must_read`, any other failure stops
 * the collection. */
static int check(Scan *scan, int result, const Folder *path, bool must_read) {
    if (result >= 0 || result == -ENOENT || !must_read)
        return 0;
    return fail(scan->err, result, "%s/%s cannot be read (%s); remove it, or restore it from a backup",
                home_path(), path->path, result == -ENODATA ? "it is damaged" : error_text(result));
}

static int scan_folder(Scan *scan, const Folder *folder, unsigned depth, bool must_read) {
    _cleanup_(closedirp) DIR *entries = opendir(folder->path);
    if (!entries)
        return errno == ENOTDIR ? 0 : check(scan, negative_errno(), folder, must_read);
    TRY(offload_check());
    for (const struct dirent *entry; errno = 0, entry = readdir(entries);) {
        const char *name = entry->d_name;
        Folder path = folder_at("%s/%s", folder->path, name);
        if (streq(name, ".") || streq(name, "..") || is_skipped(path.path))
            continue;
        bool is_map = streq(name, part_names[PART_MAP]);
        if (is_regular(entry, &path)) {
            if (!is_map && !is_save_file(folder->path, name))
                continue;
            _close_ int file = open_at(AT_FDCWD, path.path, O_RDONLY, 0);
            TRY(check(scan, file < 0 ? file : (is_map ? mark_map : mark_save)(scan, file), &path, must_read));
        } else if (depth < MAX_DEPTH) {
            TRY(scan_folder(scan, &path, depth + 1, must_read && !streq(path.path, HOME_WORK)));
        }
    }
    return check(scan, -errno, folder, must_read);
}

/* Drafts come first. A save moves from there to its place, so it is seen in one or the other. */
static int scan_now(void *argument) {
    Scan *scan = argument;
    json_auto_t *needed = scan->needed = json_object();
    const Folder drafts = folder_at(STATE_DRAFTS), state = folder_at(HOME_STATE);
    size_t owned;
    TRY(objects_list_owned(&scan->unused, &owned));
    if (owned == 0)
        return 0;
    TRY(scan_folder(scan, &drafts, 0, false));
    TRY(scan_folder(scan, &state, 0, true));
    for (size_t i = 0; i < owned; i++)
        if (!id_set_has(needed, &scan->unused[i]))
            scan->unused[scan->count++] = scan->unused[i];

    /* Otherwise a power cut could bring back a deleted save without its objects. */
    _close_ int home = open_folder(AT_FDCWD, HOME_STATE);
    return scan->count > 0 && syncfs(home) < 0 ? fail_errno(scan->err, "cannot flush %s", home_path()) : 0;
}

int collect(Error *err) {
    Scan scan = {.err = err};
    usec_t start = clock_now();
    holds_begin_collection();
    int r = fiber_offload(scan_now, &scan);
    scan_time = clock_now() - start;
    for (size_t i = 0; i < scan.count && r == 0; i++) {
        if (holds_allow_deletion(&scan.unused[i]))
            r = object_remove(&scan.unused[i], err);
        else
            collector_request(); /* it may be unused once its hold has ended */
        FAILURE_POINT("collect.deleted");
    }
    holds_end_collection();
    free(scan.unused);
    return r;
}

void collector_request(void) {
    is_requested = true;
    cond_broadcast(&requested);
}

void collector_run(void *argument) {
    const Config *config = argument;
    Error last = {};
    for (usec_t retry = NEVER;;) {
        if (!is_requested && cond_wait(&requested, retry) == -ECANCELED)
            return;
        if (fiber_sleep(MAX(DELAY, REST_FACTOR * scan_time)) < 0)
            return;
        Error err = {};
        is_requested = false;
        image_copies_trim();
        image_cache_trim(config->cache_size);
        int r = collect(&err);
        if (r < 0 && r != -ECANCELED && !streq(err.message, last.message))
            log_line("the space of removed saves cannot be freed yet: %s", error_message(r, &err));
        last = err;
        retry = r < 0 ? after(RETRY_TIME) : NEVER;
    }
}
