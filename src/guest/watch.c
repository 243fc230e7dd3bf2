#include "guest/watch.h"

#include <poll.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fs.h"
#include "guest/file_details.h"

static const struct {
    uint32_t mask;
    GuestChange change;
} changes[] = {
    {IN_CREATE | IN_MOVED_TO, CHANGE_CREATE},   {IN_MODIFY, CHANGE_WRITE},
    {IN_DELETE | IN_MOVED_FROM, CHANGE_REMOVE}, {IN_ATTRIB, CHANGE_ATTRIBUTES},
    {IN_Q_OVERFLOW, CHANGE_OVERFLOW},
};

typedef struct {
    int inotify;
    bool recursive, describes, wants_folder;
    size_t root_length;
    Strv paths; /* by watch descriptor */
} Watcher;

static int report(const Watcher *watcher, GuestChange change, uint32_t mask, const char *path) {
    _buf_ Buf entry = {};
    field_put_uint(&entry, TAG_CHANGE, change);
    field_put(&entry, TAG_PATH, str_from(path));
    field_put(&entry, TAG_TEXT, str_skip(str_from(path), watcher->root_length + 1));
    field_put_uint(&entry, TAG_FLAGS, mask & IN_MOVE ? FLAG_MOVED : 0);
    if (watcher->describes && change != CHANGE_REMOVE)
        file_describe_in_detail(path, &entry);
    return worker_send(MSG_ENTRY, buf_str(&entry));
}

/* A new folder may have been filled before its watch is added, so its contents are reported as created. */
static int add(Watcher *watcher, const char *path, bool is_new) {
    uint32_t mask = watcher->paths.count ? IN_ONLYDIR | IN_DONT_FOLLOW
                                         : IN_DELETE_SELF | (watcher->wants_folder ? IN_ONLYDIR : 0);
    FOR_EACH(entry, changes)
        mask |= entry->mask & IN_ALL_EVENTS;
    int id = inotify_add_watch(watcher->inotify, path, mask);
    if (id < 0)
        return watcher->paths.count && errno != ENOSPC ? 0 : negative_errno();
    while (watcher->paths.count <= (size_t)id)
        STRV_ADD(&watcher->paths, "");
    free(watcher->paths.items[id]);
    watcher->paths.items[id] = xstrdup(path);

    _strv_ Strv names = {};
    if (watcher->recursive)
        list_folder(AT_FDCWD, path, &names);
    for (size_t i = 0; i < names.count; i++) {
        _free_ char *below = xasprintf("%s/%s", path, names.items[i]);
        TRY(is_new ? report(watcher, CHANGE_CREATE, 0, below) : 0);
        TRY(add(watcher, below, is_new));
    }
    return 0;
}

/* Returns 1 once the watched path itself has gone. */
static int handle(Watcher *watcher, const struct inotify_event *event) {
    const char *folder =
        event->wd >= 0 && (size_t)event->wd < watcher->paths.count ? watcher->paths.items[event->wd] : "";
    _free_ char *path = event->len ? xasprintf("%s/%s", folder, event->name) : xstrdup(folder);
    if (event->mask & IN_DELETE_SELF)
        return report(watcher, CHANGE_REMOVE, 0, path) ?: 1;
    FOR_EACH(entry, changes)
        if (event->mask & entry->mask)
            TRY(report(watcher, entry->change, event->mask, path));
    bool is_new_folder = event->mask & IN_ISDIR && event->mask & (IN_CREATE | IN_MOVED_TO);
    return watcher->recursive && is_new_folder ? add(watcher, path, true) : 0;
}

static int follow(Watcher *watcher) {
    static char events[16 * KIB] __attribute__((aligned(__alignof__(struct inotify_event))));
    for (;;) {
        struct pollfd fds[] = {{watcher->inotify, POLLIN, 0}, {WORKER_FD, 0, 0}};
        if (poll(fds, COUNT(fds), -1) < 0 || fds[1].revents)
            return -EPIPE;
        ssize_t length = read(watcher->inotify, events, sizeof(events));
        for (ssize_t at = 0; at < length;) {
            const struct inotify_event *event = (const struct inotify_event *)&events[at];
            if (TRY(handle(watcher, event)) > 0)
                return 0;
            at += (ssize_t)(sizeof(*event) + event->len);
        }
    }
}

static int watch(Str fields, Buf *result, Error *err) {
    _free_ char *path = field_text(fields, TAG_PATH);
    uint64_t flags = field_uint(fields, TAG_FLAGS);
    Watcher watcher = {inotify_init1(0),    flags & FLAG_RECURSIVE, flags & FLAG_DESCRIBE,
                       flags & FLAG_FOLDER, strlen(path),           {}};
    int r = watcher.inotify < 0 ? negative_errno() : add(&watcher, path, false);
    if (r >= 0)
        r = report(&watcher, CHANGE_READY, 0, path) ?: follow(&watcher);
    if (r == -ENOSPC)
        return fail(err, -E2BIG, "%s holds too many folders to watch; watch a part of it", path);
    return r < 0 ? fail_code(err, r, "cannot watch %s", path) : 0;
}

const Worker watch_worker = WORKER(REQ_WATCH, watch);
