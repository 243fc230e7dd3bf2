/* A store that is a folder. It is opened anew for each call, so that its disk can be unmounted and mounted
 * again. While it is gone, calls fail, and write nothing to the mount point. */
#include <stdio.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "mover/backend.h"
#include "mover/launcher_call.h"
#include "store/space.h"

#define PARTIAL "%s.partial"

enum {
    NAMES_PER_PAGE = 100000
};

typedef struct {
    int folder;
    const char *name;
    Str bytes;
    const Download *download;
    Strv *names;
} Job;

static int run(int (*work)(void *), Job *job, bool may_create, Error *err) {
    _message_ Message reply = {};
    TRY(ask_launcher("folder", json_pack("{sb}", "may_create", may_create), &reply, err));
    job->folder = reply.fds[0];
    int r = fiber_offload(work, job);
    if (r == -ENOSPC || r == -EDQUOT)
        return fail(err, r, "it is full; free some space on its disk, and try again");
    return r < 0 ? fail(err, r, "%s; check its disk", error_text(r)) : 0;
}

/* Running sandboxes need the last of the home's disk. */
static bool would_crowd_home(const Job *job) {
    struct stat store, home;
    uint64_t available;
    return fstat(job->folder, &store) == 0 && stat(".", &home) == 0 && store.st_dev == home.st_dev &&
           free_space(".", &available) == 0 && available < DISK_RESERVE + job->bytes.len;
}

static int write_partial(const Job *job, const char *partial) {
    TRY(would_crowd_home(job) ? -ENOSPC : 0);
    _close_ int fd = TRY(open_at(job->folder, partial, O_WRONLY | O_CREAT | O_EXCL, 0644));
    TRY(write_all(fd, job->bytes));
    return fsync(fd) < 0 ? negative_errno() : offload_check();
}

static int put_now(void *argument) {
    const Job *job = argument;
    _free_ char *partial = xasprintf(PARTIAL, job->name);
    unlinkat(job->folder, partial, 0);
    int r = write_partial(job, partial);
    if (r == 0 && (renameat(job->folder, partial, job->folder, job->name) < 0 || fsync(job->folder) < 0))
        r = negative_errno();
    if (r < 0)
        unlinkat(job->folder, partial, 0);
    return r;
}

static int put(const Config *config, const char *name, Str bytes, bool may_create, Error *err) {
    return run(put_now, &(Job){.name = name, .bytes = bytes}, may_create, err);
}

static int get_now(void *argument) {
    const Job *job = argument;
    _close_ int fd = open_at(job->folder, job->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0);
    TRY(fd == -ENOENT ? -ENODATA : fd);
    off_t at = (off_t)job->download->offset, end = at + (off_t)job->download->length;
    while (at < end) {
        ssize_t n = sendfile(job->download->file, fd, &at, (size_t)(end - at));
        TRY(n < 0 ? negative_errno() : n == 0 ? -ENODATA : 0);
    }
    return 0;
}

static int get(const Config *config, const char *name, const Download *download, Error *err) {
    return run(get_now, &(Job){.name = name, .download = download}, false, err);
}

static int remove_now(void *argument) {
    const Job *job = argument;
    _free_ char *partial = xasprintf(PARTIAL, job->name);
    unlinkat(job->folder, partial, 0);
    return unlinkat(job->folder, job->name, 0) < 0 && errno != ENOENT ? negative_errno() : 0;
}

static int remove_object(const Config *config, const char *name, Error *err) {
    return run(remove_now, &(Job){.name = name}, false, err);
}

/* A page is named by the last name of the one before. */
static int list_now(void *argument) {
    const Job *job = argument;
    _strv_ Strv all = {};
    TRY(list_folder(job->folder, ".", &all));
    for (size_t i = 0; i < all.count && job->names->count < NAMES_PER_PAGE; i++)
        if (strcmp(all.items[i], job->name) > 0)
            STRV_ADD(job->names, all.items[i]);
    return 0;
}

static int list(const Config *config, const char *page, Strv *names, Buf *next, Error *err) {
    TRY(run(list_now, &(Job){.name = page, .names = names}, false, err));
    if (names->count == NAMES_PER_PAGE)
        buf_append(next, str_from(names->items[NAMES_PER_PAGE - 1]));
    return 0;
}

const Backend folder_backend = {put, get, remove_object, list};
