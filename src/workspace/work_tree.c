#include "workspace/work_tree.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "crypto/primitives.h"

int work_tree_read(int top, const char *path, size_t limit, LocalFile *ret) {
    _close_ int found = open_beneath(top, path, O_PATH | O_NOFOLLOW);
    if (found == -ENOENT || found == -ENOTDIR || found == -ELOOP)
        return 0;
    if (found < 0 || fstat(found, &ret->status) < 0)
        return found < 0 ? found : negative_errno();

    mode_t mode = ret->status.st_mode;
    ret->version.mode = mode & S_IFMT;
    if (S_ISLNK(mode)) {
        ssize_t length = readlinkat(found, "", buf_reserve(&ret->bytes, PATH_MAX), PATH_MAX);
        if (length < 0)
            return negative_errno();
        buf_commit(&ret->bytes, (size_t)length);
    } else if (S_ISREG(mode) && (uint64_t)ret->status.st_size <= limit) {
        _close_ int fd = TRY(open_beneath(top, path, O_RDONLY | O_NONBLOCK));
        TRY(read_all(fd, limit, &ret->bytes));
        ret->version.mode = mode & S_IXUSR ? MODE_EXECUTABLE : MODE_FILE;
    }
    ret->version.content = buf_str(&ret->bytes);
    return 0;
}

void local_file_free(LocalFile *file) {
    buf_free(&file->bytes);
}

/* `model` is NULL for the folder itself. Some filesystems have no owners, so a failure is ignored. */
static void copy_owner(int folder, const char *name, const struct stat *model) {
    struct stat status;
    if (!model && (geteuid() != 0 || fstat(folder, &status) < 0))
        return;
    model = model ?: &status;
    (void)!fchownat(folder, name, model->st_uid, model->st_gid, AT_SYMLINK_NOFOLLOW);
}

/* Opens the folder that holds `path`, and points `*name` at the last part. */
static int open_parent(int top, const char *path, bool may_create, const char **name) {
    _close_ int folder = TRY(open_beneath(top, ".", O_PATH | O_DIRECTORY));
    for (const char *slash; (slash = strchr(path, '/')); path = slash + 1) {
        _free_ char *part = str_dup((Str){path, (size_t)(slash - path)});
        if (may_create && mkdirat(folder, part, 0777) == 0)
            copy_owner(folder, part, NULL);
        else if (may_create && errno != EEXIST)
            return negative_errno();
        int below = TRY(open_beneath(folder, part, O_PATH | O_DIRECTORY));
        fd_close(&folder);
        folder = below;
    }
    *name = path;
    return fd_take(&folder);
}

static int make_draft(int folder, const char *draft, const FileVersion *version, const struct stat *old) {
    if (version->mode == MODE_LINK) {
        _free_ char *target = str_dup(version->content);
        return symlinkat(target, folder, draft) < 0 ? negative_errno() : 0;
    }
    bool is_executable = version->mode == MODE_EXECUTABLE;
    _close_ int fd = TRY(open_at(folder, draft, O_WRONLY | O_CREAT | O_EXCL,
                                 old             ? 0600
                                 : is_executable ? 0777
                                                 : 0666));
    if (old) {
        mode_t mode = old->st_mode & 0777;
        if (is_executable != !!(mode & S_IXUSR))
            mode = is_executable ? mode | S_IXUSR | (mode & 0044) >> 2 : mode & 0666;
        fchmod(fd, mode); /* which some filesystems refuse */
    }
    return write_all(fd, version->content);
}

int work_tree_write(int top, const char *path, const FileVersion *version, const LocalFile *old) {
    const char *name;
    _close_ int folder = TRY(open_parent(top, path, true, &name));
    _free_ char *draft = xasprintf(".airlock-%s", random_hex(8).text);
    const struct stat *model = S_ISREG(old->status.st_mode) ? &old->status : NULL;
    int r = make_draft(folder, draft, version, model);
    if (r >= 0)
        copy_owner(folder, draft, model);
    if (r >= 0 && renameat(folder, draft, folder, name) < 0)
        r = negative_errno();
    if (r < 0)
        unlinkat(folder, draft, 0);
    return r;
}

static int remove_one(int top, const char *path, int flags) {
    const char *name;
    _close_ int folder = TRY(open_parent(top, path, false, &name));
    return unlinkat(folder, name, flags) < 0 ? negative_errno() : 0;
}

int work_tree_remove(int top, const char *path) {
    TRY(remove_one(top, path, 0));
    _free_ char *folder = xstrdup(path);
    for (char *slash; (slash = strrchr(folder, '/'));) {
        *slash = '\0';
        if (remove_one(top, folder, AT_REMOVEDIR) < 0)
            break;
    }
    return 0;
}
