#include "guest/volume_files.h"

#include <libgen.h>
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "guest/files.h"
#include "guest/volumes.h"

static int enter(Str fields, Error *err) {
    _free_ char *root = field_text(fields, TAG_TARGET);
    struct stat status;
    if (chdir(root) < 0 || stat(".", &status) < 0 || !volume_drive_is_known(status.st_dev))
        return fail(err, -EINVAL, "the volume is no longer mounted at %s; pause its sandbox, and resume it",
                    root);
    return chroot(".") < 0 ? fail_errno(err, "cannot enter the volume") : 0;
}

static usec_t microseconds(struct timespec time) {
    return (usec_t)MAX(time.tv_sec, 0) * SEC + (usec_t)time.tv_nsec / 1000;
}

static int describe(const char *path, Buf *entry) {
    struct stat status;
    if (lstat(path, &status) < 0)
        return errno == ENOTDIR ? -ENOENT : negative_errno();
    field_put(entry, TAG_PATH, str_from(path));
    field_put_uint(entry, TAG_ACCESSED, microseconds(status.st_atim));
    field_put_uint(entry, TAG_CHANGED, microseconds(status.st_ctim));
    return file_describe(AT_FDCWD, path, entry);
}

/* Enters the volume, acts on the path, and describes the result. A change is flushed before it is reported.
 */
static int act(int (*change)(const char *path, Str fields), const char *verb, Str fields, Buf *result,
               Error *err) {
    _free_ char *path = field_text(fields, TAG_PATH);
    TRY(enter(fields, err));
    _close_ int root = open_folder(AT_FDCWD, "/");
    int r = !change ? 0 : change(path, fields) ?: syncfs(root) < 0 ? negative_errno() : 0;
    if (r == 0 && result)
        r = describe(path, result);
    return r < 0 ? fail_code(err, r, "cannot %s %s", verb, path) : 0;
}

static int stat_path(Str fields, Buf *result, Error *err) {
    return act(NULL, "examine", fields, result, err);
}

/* Skips a file that is removed meanwhile. */
static int send_entries(const char *folder, uint64_t depth) {
    _strv_ Strv names = {};
    TRY(list_folder(AT_FDCWD, folder, &names));
    FOR_EACH_OF(name, names.items, names.count) {
        _free_ char *path = xasprintf("%s%s%s", folder, folder[1] ? "/" : "", *name);
        _buf_ Buf entry = {};
        if (describe(path, &entry) < 0)
            continue;
        TRY(worker_send(MSG_ENTRY, buf_str(&entry)));
        bool descends = depth > 1 && S_ISDIR(field_uint(buf_str(&entry), TAG_MODE));
        if (descends && send_entries(path, depth - 1) == -EPIPE)
            return -EPIPE;
    }
    return 0;
}

static int list(Str fields, Buf *result, Error *err) {
    _free_ char *path = field_text(fields, TAG_PATH);
    TRY(enter(fields, err));
    int r = send_entries(path, field_uint(fields, TAG_SIZE));
    return r < 0 ? fail_code(err, r, "cannot list %s", path) : 0;
}

static int read_path(Str fields, Buf *result, Error *err) {
    TRY(enter(fields, err));
    return read_worker.work(fields, result, err);
}

static uint64_t given_or(Str fields, GuestTag tag, uint64_t otherwise) {
    return field_get(fields, tag).len > 0 ? field_uint(fields, tag) : otherwise;
}

/* The mode comes last, since a change of owner clears some of its bits. */
static int set_attributes(const char *path, Str fields, const struct stat *defaults) {
    uid_t uid = (uid_t)given_or(fields, TAG_UID, defaults->st_uid);
    gid_t gid = (gid_t)given_or(fields, TAG_GID, defaults->st_gid);
    mode_t mode = (mode_t)given_or(fields, TAG_MODE, defaults->st_mode) & ALLPERMS;
    return chown(path, uid, gid) < 0 || chmod(path, mode) < 0 ? negative_errno() : 0;
}

/* What is made belongs to the volume's owner, unless the request says otherwise. */
static struct stat defaults_for_new(mode_t mode) {
    struct stat root = {};
    stat("/", &root);
    root.st_mode = mode;
    return root;
}

static int make_parents(const char *path, Str fields) {
    _free_ char *copy = xstrdup(path);
    const char *parent = dirname(copy);
    if (!(field_uint(fields, TAG_FLAGS) & FLAG_FORCE) || path_exists(parent))
        return 0;
    struct stat defaults = defaults_for_new(0755);
    defaults.st_uid = (uid_t)given_or(fields, TAG_UID, defaults.st_uid);
    defaults.st_gid = (gid_t)given_or(fields, TAG_GID, defaults.st_gid);
    TRY(make_parents(parent, fields));
    TRY(make_folder(AT_FDCWD, parent, 0700));
    return set_attributes(parent, STR(""), &defaults);
}

static int fill_and_rename(int file, const char *draft, const char *path, Str fields) {
    struct stat defaults = defaults_for_new(0644);
    bool replaces = field_uint(fields, TAG_FLAGS) & FLAG_FORCE;
    for (Str piece; TRY(worker_receive(&piece)) == 0 && piece.len > 0;)
        TRY(write_all(file, piece));
    TRY(set_attributes(draft, fields, &defaults));
    return renameat2(AT_FDCWD, draft, AT_FDCWD, path, replaces ? 0 : RENAME_NOREPLACE) < 0 ? negative_errno()
                                                                                           : 0;
}

/* An upload that is cut short changes nothing. */
static int write_atomically(const char *path, Str fields) {
    _free_ char *copy = xstrdup(path), *draft = xasprintf("%s/.airlock-XXXXXX", dirname(copy));
    TRY(make_parents(path, fields));
    _close_ int file = mkstemp(draft);
    if (file < 0)
        return negative_errno();
    int r = fill_and_rename(file, draft, path, fields);
    if (r < 0)
        unlink(draft);
    return r;
}

static int write_path(Str fields, Buf *result, Error *err) {
    int r = act(write_atomically, "write", fields, result, err);
    _free_ char *path = field_text(fields, TAG_PATH);
    return r == -EEXIST ? fail(err, r, "%s exists already; give `force` to replace it", path) : r;
}

static int make_one_folder(const char *path, Str fields) {
    struct stat defaults = defaults_for_new(0755), found;
    TRY(make_parents(path, fields));
    if (field_uint(fields, TAG_FLAGS) & FLAG_FORCE && stat(path, &found) == 0 && S_ISDIR(found.st_mode))
        return 0;
    return mkdir(path, 0700) < 0 ? negative_errno() : set_attributes(path, fields, &defaults);
}

static int mkdir_path(Str fields, Buf *result, Error *err) {
    return act(make_one_folder, "make", fields, result, err);
}

static int change_attributes(const char *path, Str fields) {
    struct stat former;
    return stat(path, &former) < 0 ? negative_errno() : set_attributes(path, fields, &former);
}

static int change_path(Str fields, Buf *result, Error *err) {
    return act(change_attributes, "change", fields, result, err);
}

static int remove_all(const char *path, Str fields) {
    return lstat(path, &(struct stat){}) < 0 ? negative_errno() : remove_tree(AT_FDCWD, path);
}

static int remove_path(Str fields, Buf *result, Error *err) {
    if (str_equal(field_get(fields, TAG_PATH), STR("/")))
        return fail(err, -EINVAL, "the volume's top folder cannot be removed; name what is in it");
    return act(remove_all, "remove", fields, NULL, err);
}

const Worker volume_stat_worker = WORKER(REQ_VOLUME_STAT, stat_path);
const Worker volume_list_worker = WORKER(REQ_VOLUME_LIST, list);
const Worker volume_read_worker = WORKER(REQ_VOLUME_READ, read_path);
const Worker volume_write_worker = WORKER(REQ_VOLUME_WRITE, write_path);
const Worker volume_mkdir_worker = WORKER(REQ_VOLUME_MKDIR, mkdir_path);
const Worker volume_change_worker = WORKER(REQ_VOLUME_CHANGE, change_path);
const Worker volume_remove_worker = WORKER(REQ_VOLUME_REMOVE, remove_path);
