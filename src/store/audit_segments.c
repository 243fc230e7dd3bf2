#include "store/audit_segments.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "store/layout.h"

#define FINISHED ".segments"
#define NEXT ".next"

const char *const audit_suffixes[] = {NEXT, "", FINISHED, AUDIT_CHAIN_SUFFIX, AUDIT_INDEX_SUFFIX};

Folder audit_path(const char *id, const char *suffix) {
    return folder_at(STATE_AUDIT "/%s%s", id, suffix);
}

int audit_watch_all(int inotify) {
    TRY(make_folder(AT_FDCWD, STATE_AUDIT, 0700));
    return inotify_add_watch(inotify, STATE_AUDIT, IN_MODIFY) < 0 ? negative_errno() : 0;
}

/* Padded, so that the names sort. */
static Folder path_of_finished(const char *id, AuditSpan span) {
    return folder_at(STATE_AUDIT "/%s" FINISHED "/%015" PRIu64 "-%015" PRIu64, id, span.start, span.end);
}

typedef struct {
    AuditSpan *items;
    size_t count;
} Spans;

static void spans_free(Spans *spans) {
    free(spans->items);
}
#define _spans_ _cleanup_(spans_free)

static int list_finished(const char *id, Spans *out) {
    _strv_ Strv names = {};
    int r = list_folder(AT_FDCWD, audit_path(id, FINISHED).path, &names);
    TRY(r == -ENOENT ? 0 : r);
    for (size_t i = 0; i < names.count; i++) {
        Str start, end;
        AuditSpan span;
        if (str_cut(str_from(names.items[i]), '-', &start, &end) &&
            str_to_u64(start, INT64_MAX, &span.start) == 0 && str_to_u64(end, INT64_MAX, &span.end) == 0 &&
            span.start < span.end)
            *APPEND(out->items, out->count) = span;
    }
    return 0;
}

static uint64_t start_of_newest(const Spans *finished) {
    return finished->count > 0 ? finished->items[finished->count - 1].end : 0;
}

int audit_segment_open(const char *id, uint64_t offset, AuditSpan *ret) {
    for (;;) {
        _spans_ Spans finished = {}, afterwards = {};
        TRY(list_finished(id, &finished));
        FOR_EACH_OF(span, finished.items, finished.count) {
            if (span->end > offset) {
                *ret = *span;
                return open_at(AT_FDCWD, path_of_finished(id, *span).path, O_RDONLY, 0);
            }
        }

        /* The listing tells where the newest starts, unless the log has advanced meanwhile. */
        _close_ int fd = open_at(AT_FDCWD, audit_path(id, "").path, O_RDONLY, 0);
        TRY(list_finished(id, &afterwards));
        if (afterwards.count == finished.count) {
            *ret = (AuditSpan){start_of_newest(&finished)};
            return fd_take(&fd);
        }
    }
}

int audit_segment_open_newest(const char *id) {
    Folder newest = audit_path(id, "");
    int fd = open_at(AT_FDCWD, newest.path, O_WRONLY | O_APPEND, 0);
    if (fd != -ENOENT)
        return fd;

    /* Either the log is new, or a server died between the two renames. */
    TRY(make_folder(AT_FDCWD, STATE_AUDIT, 0700));
    if (rename(audit_path(id, NEXT).path, newest.path) < 0 && errno != ENOENT)
        return negative_errno();
    return open_at(AT_FDCWD, newest.path, O_WRONLY | O_CREAT | O_APPEND, 0600);
}

int audit_segment_open_next(const char *id) {
    TRY(make_folder(AT_FDCWD, audit_path(id, FINISHED).path, 0700));
    return open_at(AT_FDCWD, audit_path(id, NEXT).path, O_WRONLY | O_CREAT | O_APPEND, 0600);
}

bool audit_segment_has_next(const char *id) {
    return path_exists(audit_path(id, NEXT).path);
}

int audit_segment_advance(const char *id) {
    _spans_ Spans finished = {};
    TRY(list_finished(id, &finished));
    Folder newest = audit_path(id, "");
    AuditSpan span = {start_of_newest(&finished)};
    span.end = span.start + audit_newest_length(id);
    if (span.end > span.start && rename(newest.path, path_of_finished(id, span).path) < 0)
        return negative_errno();
    return rename(audit_path(id, NEXT).path, newest.path) < 0 ? negative_errno() : 0;
}

/* The kernel grants a read lease only on a file that nobody has open for writing. If a writer opens it
 * while we hold the lease, the kernel signals us, so we choose SIGURG, which is ignored. */
bool audit_segment_is_held(const char *id) {
    _spans_ Spans finished = {};
    if (list_finished(id, &finished) < 0 || finished.count == 0)
        return false;
    _close_ int fd =
        open_at(AT_FDCWD, path_of_finished(id, finished.items[finished.count - 1]).path, O_RDONLY, 0);
    return fcntl(fd, F_SETSIG, SIGURG) == 0 && fcntl(fd, F_SETLEASE, F_RDLCK) < 0 && errno == EAGAIN;
}

uint64_t audit_newest_length(const char *id) {
    struct stat status;
    return stat(audit_path(id, "").path, &status) < 0 ? 0 : (uint64_t)status.st_size;
}

uint64_t audit_total_length(const char *id) {
    _spans_ Spans finished = {};
    list_finished(id, &finished);
    return start_of_newest(&finished) + audit_newest_length(id);
}

/* The newest segment is flushed before the finished ones are listed. If it is rotated in between, the
 * listing includes it. */
int audit_segments_sync(const char *id, uint64_t offset) {
    _spans_ Spans finished = {};
    int r = sync_path(audit_path(id, "").path);
    TRY(r == -ENOENT ? 0 : r);
    TRY(list_finished(id, &finished));
    if (offset > start_of_newest(&finished))
        return 0;

    FOR_EACH_OF(span, finished.items, finished.count)
        TRY(span->end > offset ? sync_path(path_of_finished(id, *span).path) : 0);
    TRY(finished.count > 0 ? sync_path(audit_path(id, FINISHED).path) : 0);
    return sync_path(STATE_AUDIT) ?: sync_path(HOME_STATE);
}

/* With `may_link`, it is linked instead if that can be done. */
static int copy_start(int from, uint64_t length, const char *root, Folder path, bool may_link) {
    const Folder to = folder_at("%s/%s", root, path.path);
    if (may_link && linkat(AT_FDCWD, fd_path(from).text, AT_FDCWD, to.path, AT_SYMLINK_FOLLOW) == 0)
        return 0;
    _close_ int out = TRY(open_at(AT_FDCWD, to.path, O_WRONLY | O_CREAT | O_EXCL, 0600));
    Layers content = layers_of(from);
    content.size = MIN(content.size, length);
    TRY(layers_flatten(&content, out));
    return ftruncate(out, (off_t)content.size) < 0 ? negative_errno() : 0;
}

int audit_segments_copy(const char *id, const char *root, uint64_t limit, bool is_final) {
    TRY(make_folder(AT_FDCWD, folder_at("%s/" STATE_AUDIT, root).path, 0700));
    _close_ int chain = open_at(AT_FDCWD, audit_path(id, AUDIT_CHAIN_SUFFIX).path, O_RDONLY, 0);
    TRY(chain < 0 ? 0 : copy_start(chain, UINT64_MAX, root, audit_path(id, AUDIT_CHAIN_SUFFIX), is_final));
    for (AuditSpan span = {};;) {
        _close_ int segment = audit_segment_open(id, span.end, &span);
        if (segment < 0)
            return segment == -ENOENT ? 0 : segment;
        if (span.end == 0 || span.end > limit)
            return copy_start(segment, limit - MIN(limit, span.start), root, audit_path(id, ""), is_final);
        TRY(make_folder(AT_FDCWD, folder_at("%s/%s", root, audit_path(id, FINISHED).path).path, 0700));
        TRY(copy_start(segment, span.end - span.start, root, path_of_finished(id, span), true));
    }
}

int audit_segments_remove(const char *id) {
    FOR_EACH(suffix, audit_suffixes)
        TRY(remove_tree(AT_FDCWD, audit_path(id, *suffix).path));
    return 0;
}
