#include "store/space.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include "async/socket.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"

#define RESIZER_TIMEOUT (30 * SEC)

/* What a write must leave free on its own filesystem, when there are two. */
#define SIDE_RESERVE (DISK_RESERVE / 4)

static bool has_resizer(void) {
    return path_exists(HOME_RESIZER_SOCKET);
}

int space_measure(FreeSpace *ret) {
    FreeSpace space;
    TRY(free_space(HOME_STATE, &space.rest));
    if (free_space(HOME_WORK, &space.work) < 0)
        space.work = space.rest;
    space.total = has_resizer() ? space.work + space.rest : MIN(space.work, space.rest);
    *ret = space;
    return 0;
}

int store_free_space(uint64_t *ret) {
    FreeSpace space;
    TRY(space_measure(&space));
    *ret = space.total;
    return 0;
}

static int check_filesystem(int file, uint64_t bytes) {
    struct statvfs filesystem;
    if (fstatvfs(file, &filesystem) < 0)
        return negative_errno();
    bool has_size = filesystem.f_blocks > 0;
    return has_size && (uint64_t)filesystem.f_bavail * filesystem.f_frsize < bytes ? -ENOSPC : 0;
}

static int check_total(uint64_t bytes) {
    uint64_t total;
    TRY(store_free_space(&total));
    return total < DISK_RESERVE + bytes ? -ENOSPC : 0;
}

/* Returns a socket, which becomes readable when the resizer has done what it can. */
static int ask_resizer(uint64_t bytes) {
    _close_ int resizer = TRY(unix_connect(AT_FDCWD, HOME_RESIZER_SOCKET));
    return send(resizer, &bytes, sizeof(bytes), MSG_NOSIGNAL) < 0 ? negative_errno() : fd_take(&resizer);
}

static bool is_work_file(int file) {
    struct stat status, work;
    return fstat(file, &status) == 0 && stat(HOME_WORK, &work) == 0 && status.st_dev == work.st_dev;
}

int disk_reserve_check(int file, uint64_t bytes) {
    int r = check_filesystem(file, DISK_RESERVE + bytes);
    if (r != -ENOSPC || !has_resizer())
        return r;
    TRY(check_total(bytes));
    bool is_event_loop = gettid() == getpid();
    if (is_event_loop || check_filesystem(file, SIDE_RESERVE + bytes) == 0)
        return 0;

    /* Any request makes the resizer balance the two filesystems. */
    _close_ int resizer = ask_resizer(is_work_file(file) ? bytes : 0);
    if (resizer >= 0)
        poll(&(struct pollfd){resizer, POLLIN, 0}, 1, RESIZER_TIMEOUT / MSEC);
    return check_filesystem(file, SIDE_RESERVE / 2 + bytes);
}

static int reserve(uint64_t bytes) {
    _close_ int folder = TRY(open_folder(AT_FDCWD, path_exists(HOME_WORK) ? HOME_WORK : HOME_STATE));
    if (!has_resizer())
        return check_filesystem(folder, DISK_RESERVE + bytes) ?: fd_take(&folder);

    TRY(check_total(bytes));
    _close_ int resizer = TRY(ask_resizer(bytes));
    if (fd_wait(resizer, POLLIN, after(RESIZER_TIMEOUT)) == -ECANCELED)
        return -ECANCELED;
    return check_filesystem(folder, SIDE_RESERVE / 2 + bytes) ?: fd_take(&resizer);
}

int space_reserve(uint64_t bytes, Error *err) {
    int fd = reserve(bytes);
    return fd < 0 ? fail_code(err, fd, "cannot write to %s", home_path()) : fd;
}
