#include "guest/files.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "archive/pack.h"
#include "archive/unpack.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"

static int read_path(Str fields, Buf *result, Error *err) {
    static char block[MUX_MAX_MESSAGE];
    _free_ char *path = field_text(fields, TAG_PATH);
    _close_ int fd = open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK, 0);
    struct stat status;

    /* A pipe with no writer would pass for an empty file. */
    if (fd >= 0 && fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode))
        return fail(err, -EINVAL, "%s is a pipe; read it with a command, such as cat", path);
    ssize_t n = -1;
    while (fd >= 0 && (n = read(fd, block, sizeof(block))) > 0)
        TRY(worker_send(MSG_DATA, (Str){block, (size_t)n}));
    return n < 0 ? fail_errno(err, "cannot read %s", path) : 0;
}

int file_describe(int dir, const char *path, Buf *fields) {
    struct stat status;
    char target[PATH_MAX];
    if (fstatat(dir, path, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return negative_errno();
    _free_ char *name = tar_base_name(path);
    field_put(fields, TAG_NAME, str_from(name));
    field_put_uint(fields, TAG_MODE, status.st_mode);
    field_put_uint(fields, TAG_SIZE, (uint64_t)status.st_size);
    field_put_uint(fields, TAG_TIME,
                   (usec_t)MAX(status.st_mtim.tv_sec, 0) * SEC + (usec_t)status.st_mtim.tv_nsec / 1000);
    field_put_uint(fields, TAG_UID, status.st_uid);
    field_put_uint(fields, TAG_GID, status.st_gid);
    ssize_t length = S_ISLNK(status.st_mode) ? readlinkat(dir, path, target, sizeof(target)) : 0;
    field_put(fields, TAG_TARGET, (Str){target, (size_t)MAX(length, 0)});
    return 0;
}

static int fill_draft(int fd, const struct stat *old, Str fields) {
    for (Str piece; TRY(worker_receive(&piece)) == 0 && piece.len > 0;)
        TRY(write_all(fd, piece));
    if (old && geteuid() == 0 && fchown(fd, old->st_uid, old->st_gid) < 0)
        return negative_errno();
    mode_t mode = field_get(fields, TAG_MODE).len ? (mode_t)field_uint(fields, TAG_MODE)
                  : old                           ? old->st_mode
                                                  : 0644;
    return fchmod(fd, mode & ALLPERMS) < 0 ? negative_errno() : 0;
}

/* Readers see the old content or the new. A link stays a link, and a file keeps its mode. */
static int write_path(Str fields, Buf *result, Error *err) {
    _free_ char *given = field_text(fields, TAG_PATH), *path = realpath(given, NULL) ?: xstrdup(given);
    _free_ char *copy = xstrdup(path);
    const char *folder = dirname(copy);
    _free_ char *draft = xasprintf("%s/.airlock-XXXXXX", folder);
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode))
        return fail(err, -EINVAL, "%s is not a regular file; name one, or a new path", given);

    _close_ int fd =
        (exists && access(path, W_OK) < 0) || make_folders(folder, 0755) < 0 ? -1 : mkstemp(draft);
    int r = fd < 0 ? negative_errno() : fill_draft(fd, exists ? &old : NULL, fields);
    if (r >= 0)
        r = rename(draft, path) < 0 ? negative_errno() : file_describe(AT_FDCWD, path, result);
    if (r < 0 && fd >= 0)
        unlink(draft);
    return r < 0 ? fail_code(err, r, "cannot write %s", given) : 0;
}

static int stat_path(Str fields, Buf *result, Error *err) {
    _free_ char *path = field_text(fields, TAG_PATH);
    int r = file_describe(AT_FDCWD, path, result);
    return r < 0 ? fail_code(err, r, "cannot examine %s", path) : 0;
}

static int list(Str fields, Buf *result, Error *err) {
    _free_ char *path = field_text(fields, TAG_PATH);
    _strv_ Strv names = {};
    _close_ int folder = open_folder(AT_FDCWD, path);
    int r = folder < 0 ? folder : list_folder(folder, ".", &names);
    if (r < 0)
        return fail_code(err, r, "cannot list %s", path);
    for (size_t i = 0; i < names.count; i++) {
        _buf_ Buf entry = {};
        r = file_describe(folder, names.items[i], &entry);
        if (r < 0 && r != -ENOENT)
            return fail_code(err, r, "cannot list %s", path);
        if (r == 0)
            TRY(worker_send(MSG_ENTRY, buf_str(&entry)));
    }
    return 0;
}

static int move(Str fields, Buf *result, Error *err) {
    _free_ char *from = field_text(fields, TAG_PATH), *to = field_text(fields, TAG_TARGET);
    int r = rename(from, to) < 0 ? negative_errno() : file_describe(AT_FDCWD, to, result);
    return r < 0 ? fail_code(err, r, "cannot move %s to %s", from, to) : 0;
}

static int remove_path(Str fields, Buf *result, Error *err) {
    _free_ char *path = field_text(fields, TAG_PATH), *name = tar_base_name(path);
    if (streq(name, "."))
        return fail(err, -EINVAL, "%s is not removed; name what is in it", path);
    int r = remove(path) < 0 ? negative_errno() : 0;
    if (r == -ENOTEMPTY && field_uint(fields, TAG_FLAGS) & FLAG_RECURSIVE)
        r = remove_tree(AT_FDCWD, path);
    return r < 0 ? fail_code(err, r, "cannot remove %s", path) : 0;
}

static int mkdir_path(Str fields, Buf *result, Error *err) {
    _free_ char *path = field_text(fields, TAG_PATH);
    _close_ int r = make_folders(path, 0755) ?: open_at(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0);
    return r < 0 ? fail_code(err, r, "cannot make %s", path) : file_describe(AT_FDCWD, path, result);
}

static int send_piece(void *unused, Str *piece, Error *err) {
    for (Str rest = *piece; rest.len > 0; rest = str_skip(rest, MUX_MAX_MESSAGE))
        TRY(worker_send(MSG_DATA, str_head(rest, MUX_MAX_MESSAGE)));
    return 0;
}

static int receive_piece(void *unused, Str *piece, Error *err) {
    return worker_receive(piece);
}

const TarStream stream_to_host = {send_piece}, stream_from_host = {receive_piece};

static int pack(Str fields, Buf *result, Error *err) {
    _free_ char *path = field_text(fields, TAG_PATH);
    return tar_pack(path, stream_to_host, err);
}

static int unpack(Str fields, Buf *result, Error *err) {
    _free_ char *path = field_text(fields, TAG_PATH), *name = field_text(fields, TAG_NAME);
    const TarDestination destination = {path, *name ? name : NULL, field_uint(fields, TAG_FLAGS) & FLAG_MERGE,
                                        .may_be_link = true};
    return tar_unpack(&destination, stream_from_host, err);
}

const Worker read_worker = WORKER(REQ_READ, read_path);
const Worker write_worker = WORKER(REQ_WRITE, write_path);
const Worker stat_worker = WORKER(REQ_STAT, stat_path);
const Worker list_worker = WORKER(REQ_LIST, list);
const Worker move_worker = WORKER(REQ_MOVE, move);
const Worker remove_worker = WORKER(REQ_REMOVE, remove_path);
const Worker mkdir_worker = WORKER(REQ_MKDIR, mkdir_path);
const Worker pack_worker = WORKER(REQ_PACK, pack);
const Worker unpack_worker = WORKER(REQ_UNPACK, unpack);
