#include "base/fs.h"

#include <dirent.h>
#include <inttypes.h>
#include <libgen.h>
#include <linux/fs.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"

enum {
    MAX_TREE_DEPTH = 128
};

DEFINE_CLEANUP(DIR *, closedir)

int open_at(int dir, const char *path, int flags, mode_t mode) {
    int fd = openat(dir, path, flags | O_CLOEXEC | O_NOCTTY, mode);
    return fd < 0 ? negative_errno() : fd;
}

int open_folder(int dir, const char *path) {
    return open_at(dir, path, O_RDONLY | O_DIRECTORY, 0);
}

static int open_resolving(int dir, const char *path, int flags, uint64_t resolve) {
    struct open_how how = {.flags = (unsigned)flags | O_CLOEXEC, .resolve = resolve};
    int fd = (int)syscall(SYS_openat2, dir, path, &how, sizeof(how));
    return fd < 0 ? negative_errno() : fd;
}

int open_beneath(int dir, const char *path, int flags) {
    return open_resolving(dir, path, flags, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
}

int open_in_root(int root, const char *path, int flags) {
    return open_resolving(root, path, flags, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS);
}

int open_on_same_mount(int dir, const char *path, int flags) {
    return open_resolving(dir, path, flags, RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
}

static uint64_t pid_of_pidfd(int process) {
    _free_ char *path = xasprintf("/proc/self/fdinfo/%d", process);
    _buf_ Buf info = {};
    read_file(AT_FDCWD, path, 4 * KIB, &info);
    return str_number_after(buf_str(&info), STR("\nPid:"));
}

int open_process_folder(int process) {
    uint64_t pid = pid_of_pidfd(process);
    _free_ char *path = xasprintf("/proc/%" PRIu64, pid);
    _close_ int folder = TRY(open_folder(AT_FDCWD, path));
    /* Check again, since the pid may have been reused in between. */
    return pid_of_pidfd(process) == pid ? fd_take(&folder) : -ESRCH;
}

bool path_exists(const char *path) {
    return access(path, F_OK) == 0;
}

char *path_clean(Str path) {
    _buf_ Buf clean = {};
    for (Str part; str_next(&path, '/', &part);) {
        if (str_equal(part, STR("..")))
            while (buf_len(&clean) > 0 && clean.data[--clean.end] != '/') {
            }
        else if (part.len > 0 && !str_equal(part, STR(".")))
            buf_printf(&clean, "/%.*s", (int)part.len, part.ptr);
    }
    return str_dup(str_skip(buf_str(&clean), 1));
}

int write_all(int fd, Str bytes) {
    while (bytes.len) {
        ssize_t n = write(fd, bytes.ptr, bytes.len);
        if (n < 0 && errno != EINTR)
            return negative_errno();
        bytes = str_skip(bytes, (size_t)MAX(n, 0));
    }
    return 0;
}

int write_all_at(int fd, Str bytes, uint64_t offset) {
    for (size_t done = 0; done < bytes.len;) {
        ssize_t n = pwrite(fd, bytes.ptr + done, bytes.len - done, (off_t)(offset + done));
        if (n < 0 && errno != EINTR)
            return negative_errno();
        done += (size_t)MAX(n, 0);
    }
    return 0;
}

int read_all_at(int fd, void *bytes, size_t count, uint64_t offset) {
    for (size_t done = 0; done < count;) {
        ssize_t n = pread(fd, (char *)bytes + done, count - done, (off_t)(offset + done));
        if (n == 0 || (n < 0 && errno != EINTR))
            return n == 0 ? -ENODATA : negative_errno();
        done += (size_t)MAX(n, 0);
    }
    return 0;
}

int read_all(int fd, size_t limit, Buf *out) {
    for (size_t total = 0; total <= limit;) {
        ssize_t n = read(fd, buf_reserve(out, 4096), 4096);
        if (n == 0)
            return 0;
        if (n < 0 && errno != EINTR)
            return negative_errno();
        buf_commit(out, (size_t)MAX(n, 0));
        total += (size_t)MAX(n, 0);
    }
    return -EFBIG;
}

int read_file(int dir, const char *path, size_t limit, Buf *out) {
    _close_ int fd = open_at(dir, path, O_RDONLY, 0);
    return fd < 0 ? fd : read_all(fd, limit, out);
}

int write_file(int dir, const char *path, Str bytes, mode_t mode) {
    _close_ int fd = open_at(dir, path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, mode);
    return fd < 0 ? fd : write_all(fd, bytes);
}

int write_setting(int dir, const char *path, const char *value) {
    _close_ int fd = open_at(dir, path, O_WRONLY, 0);
    return fd < 0 ? fd : write_all(fd, str_from(value));
}

int sync_path(const char *path) {
    _close_ int fd = open_at(AT_FDCWD, path, O_RDONLY, 0);
    return fd < 0 ? fd : fsync(fd) < 0 ? negative_errno() : 0;
}

int rename_durably(const char *from, const char *to) {
    _free_ char *copy = xstrdup(to);
    TRY(sync_path(from));
    return rename(from, to) < 0 ? negative_errno() : sync_path(dirname(copy));
}

int write_file_atomically(const char *path, Str bytes, mode_t mode) {
    _free_ char *draft = xasprintf("%s.new", path);
    int r = write_file(AT_FDCWD, draft, bytes, mode);
    if (r >= 0)
        r = rename_durably(draft, path);
    if (r < 0)
        unlink(draft);
    return r;
}

int make_folder(int dir, const char *path, mode_t mode) {
    return mkdirat(dir, path, mode) < 0 && errno != EEXIST ? negative_errno() : 0;
}

int make_folders(const char *path, mode_t mode) {
    _free_ char *partial = xstrdup(path);
    for (char *slash = partial; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        TRY(make_folder(AT_FDCWD, partial, mode));
        *slash = '/';
    }
    return make_folder(AT_FDCWD, path, mode);
}

int list_folder(int dir, const char *path, Strv *ret) {
    _close_ int fd = TRY(open_folder(dir, path));
    _cleanup_(closedirp) DIR *folder = fdopendir(fd);
    if (!folder)
        return negative_errno();
    fd_take(&fd);

    Strv names = {};
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (!streq(entry->d_name, ".") && !streq(entry->d_name, ".."))
            strv_add(&names, str_from(entry->d_name));
    strv_sort(&names);
    *ret = names;
    return 0;
}

typedef struct {
    int top;
    unsigned lifted;
} Removal;

/* Moves a folder that is nested too deep to the top of the tree, for a later pass to remove. */
static int move_to_top(Removal *removal, int dir, const char *path) {
    for (;;) {
        _free_ char *name = xasprintf("lifted-%u", removal->lifted++);
        if (renameat2(dir, path, removal->top, name, RENAME_NOREPLACE) == 0)
            return 0;
        if (errno != EEXIST)
            return negative_errno();
    }
}

static int remove_below(Removal *removal, int dir, const char *path, unsigned depth) {
    if (unlinkat(dir, path, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno != EISDIR)
        return negative_errno();
    if (depth == MAX_TREE_DEPTH)
        return move_to_top(removal, dir, path);

    _close_ int folder =
        TRY(open_resolving(dir, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, depth > 0 ? RESOLVE_NO_XDEV : 0));
    if (depth == 0)
        removal->top = folder;
    for (bool again = true; again;) {
        unsigned lifted = removal->lifted;
        _strv_ Strv names = {};
        TRY(list_folder(folder, ".", &names));
        for (size_t i = 0; i < names.count; i++)
            TRY(remove_below(removal, folder, names.items[i], depth + 1));
        again = depth == 0 && removal->lifted != lifted;
    }
    return unlinkat(dir, path, AT_REMOVEDIR) < 0 ? negative_errno() : 0;
}

int remove_tree(int dir, const char *path) {
    return remove_below(&(Removal){}, dir, path, 0);
}

static int copy_range(int from, int to, off_t start, off_t end) {
    char block[128 * KIB];
    for (size_t count; (count = MIN(sizeof(block), (size_t)(end - start))); start += (off_t)count) {
        TRY(read_all_at(from, block, count, (uint64_t)start));
        TRY(write_all_at(to, (Str){block, count}, (uint64_t)start));
    }
    return 0;
}

int copy_sparse(int from, int to) {
    if (ioctl(to, FICLONE, from) == 0)
        return 0;

    struct stat source;
    if (fstat(from, &source) < 0 || ftruncate(to, source.st_size) < 0)
        return negative_errno();
    for (off_t start, end = 0;;) {
        if ((start = lseek(from, end, SEEK_DATA)) < 0)
            return errno == ENXIO ? 0 : negative_errno();
        if ((end = lseek(from, start, SEEK_HOLE)) < 0)
            return negative_errno();
        TRY(copy_range(from, to, start, end));
    }
}

int copy_file(const char *from, const char *to, mode_t mode) {
    _close_ int source = TRY(open_at(AT_FDCWD, from, O_RDONLY, 0));
    _close_ int target = TRY(open_at(AT_FDCWD, to, O_WRONLY | O_CREAT | O_EXCL, mode));
    return copy_sparse(source, target);
}

int free_space(const char *path, uint64_t *ret) {
    struct statvfs filesystem;
    if (statvfs(path, &filesystem) < 0)
        return negative_errno();
    *ret = (uint64_t)filesystem.f_bavail * filesystem.f_frsize;
    return 0;
}

bool is_same_inode(const struct stat *one, const struct stat *other) {
    return one->st_nlink > 0 && one->st_ino == other->st_ino && one->st_dev == other->st_dev;
}
