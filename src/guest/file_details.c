#include "guest/file_details.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "guest/account.h"
#include "guest/files.h"

/* Metadata is kept in extended attributes. Stored disks have them under this name. */
#define METADATA_PREFIX "user.e2b."

static Strv list_metadata(const char *path) {
    static char names[XATTR_LIST_MAX];
    Strv found = {};
    ssize_t length = listxattr(path, names, sizeof(names));
    for (Str rest = {names, (size_t)MAX(length, 0)}, name; str_next(&rest, '\0', &name);)
        if (str_equal(str_head(name, strlen(METADATA_PREFIX)), STR(METADATA_PREFIX)))
            strv_add(&found, name);
    return found;
}

static void put_metadata(const char *path, Buf *fields) {
    _strv_ Strv names = list_metadata(path);
    for (size_t i = 0, total = 0; i < names.count; i++) {
        char value[GUEST_MAX_METADATA];
        ssize_t length = getxattr(path, names.items[i], value, sizeof(value));
        _free_ char *attribute =
            xasprintf("%s=%.*s", names.items[i] + strlen(METADATA_PREFIX), (int)MAX(length, 0), value);
        if (length >= 0 && (total += strlen(attribute)) <= GUEST_MAX_METADATA)
            field_put(fields, TAG_METADATA, str_from(attribute));
    }
}

static int replace_metadata(const char *path, Str fields) {
    _strv_ Strv former = list_metadata(path);
    for (size_t i = 0; i < former.count; i++)
        removexattr(path, former.items[i]);
    for (Str attribute, key, value; field_next(&fields, TAG_METADATA, &attribute);) {
        str_cut(attribute, '=', &key, &value);
        _free_ char *name = xasprintf(METADATA_PREFIX "%.*s", (int)key.len, key.ptr);
        if (setxattr(path, name, value.ptr, value.len, 0) < 0)
            return negative_errno();
    }
    return 0;
}

/* A reader takes the first field with a tag, so those of a link's target go in front of its own. */
int file_describe_in_detail(const char *path, Buf *fields) {
    _buf_ Buf own = {};
    struct stat status;
    TRY(file_describe(AT_FDCWD, path, &own));
    _free_ char *target = S_ISLNK(field_uint(buf_str(&own), TAG_MODE)) ? realpath(path, NULL) : NULL;
    if (target && stat(target, &status) == 0) {
        field_put(fields, TAG_TARGET, str_from(target));
        field_put_uint(fields, TAG_MODE, status.st_mode);
    }
    buf_append(fields, buf_str(&own));
    field_put(fields, TAG_PATH, str_from(path));
    field_put(fields, TAG_USER, str_from(user_name((uid_t)field_uint(buf_str(&own), TAG_UID))));
    field_put(fields, TAG_GROUP, str_from(group_name((gid_t)field_uint(buf_str(&own), TAG_GID))));
    put_metadata(path, fields);
    return 0;
}

static int stat_path(Str fields, Buf *result, Error *err) {
    _free_ char *path = field_text(fields, TAG_PATH);
    int r = file_describe_in_detail(path, result);
    return r < 0 ? fail_code(err, r == -ENOTDIR ? -ENOENT : r, "cannot examine %s", path) : 0;
}

/* Skips a file that is removed meanwhile, and follows no link. */
static int walk(const char *folder, uint64_t depth) {
    _strv_ Strv names = {};
    TRY(list_folder(AT_FDCWD, folder, &names));
    for (size_t i = 0; i < names.count; i++) {
        _free_ char *path = xasprintf("%s/%s", streq(folder, "/") ? "" : folder, names.items[i]);
        _buf_ Buf entry = {};
        struct stat status;
        if (lstat(path, &status) < 0 || file_describe_in_detail(path, &entry) < 0)
            continue;
        TRY(worker_send(MSG_ENTRY, buf_str(&entry)));
        if (depth > 1 && S_ISDIR(status.st_mode) && walk(path, depth - 1) == -EPIPE)
            return -EPIPE;
    }
    return 0;
}

static int list(Str fields, Buf *result, Error *err) {
    _free_ char *path = field_text(fields, TAG_PATH);
    int r = walk(path, field_uint(fields, TAG_SIZE));
    return r < 0 ? fail_code(err, r, "cannot list %s", path) : 0;
}

static int make_parents(const char *path) {
    _free_ char *copy = xstrdup(path);
    return make_folders(dirname(copy), 0755);
}

/* A device keeps its owner, and so does a file on a filesystem that refuses the change. */
static int set_owner(const char *path) {
    struct stat status;
    if (stat(path, &status) < 0)
        return negative_errno();
    if (!S_ISREG(status.st_mode))
        return 0;
    return chown(path, getuid(), getgid()) < 0 && errno != EPERM ? negative_errno() : 0;
}

/* Watchers depend on the events that these steps cause, and on their order. So the owner is set even if that
 * changes nothing: before an old file is opened, and after a new one is created. */
static int overwrite(const char *path, Str fields) {
    TRY(make_parents(path));
    bool is_new = !path_exists(path);
    TRY(is_new ? 0 : set_owner(path));
    _close_ int fd = TRY(open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK, 0644));
    TRY(is_new ? set_owner(path) : 0);
    for (Str piece; TRY(worker_receive(&piece)) == 0 && piece.len > 0;)
        TRY(write_all(fd, piece));
    return replace_metadata(path, fields);
}

static int write_path(Str fields, Buf *result, Error *err) {
    _free_ char *path = field_text(fields, TAG_PATH);
    int r = overwrite(path, fields) ?: file_describe_in_detail(path, result);
    return r < 0 ? fail_code(err, r, "cannot write %s", path) : 0;
}

static int move(Str fields, Buf *result, Error *err) {
    _free_ char *from = field_text(fields, TAG_PATH), *to = field_text(fields, TAG_TARGET);
    int r = lstat(from, &(struct stat){}) < 0 ? negative_errno() : make_parents(to);
    if (r >= 0)
        r = rename(from, to) < 0 ? negative_errno() : file_describe_in_detail(to, result);
    return r < 0 ? fail_code(err, r, "cannot move %s to %s", from, to) : 0;
}

static int mkdir_path(Str fields, Buf *result, Error *err) {
    _free_ char *path = field_text(fields, TAG_PATH);
    struct stat status;
    int r = stat(path, &status) < 0 ? make_folders(path, 0755) : S_ISDIR(status.st_mode) ? -EEXIST : -ENOTDIR;
    return r < 0 ? fail_code(err, r, "cannot make %s", path) : file_describe_in_detail(path, result);
}

const Worker stat_detailed_worker = WORKER(REQ_STAT_DETAILED, stat_path);
const Worker list_detailed_worker = WORKER(REQ_LIST_DETAILED, list);
const Worker write_in_place_worker = WORKER(REQ_WRITE_IN_PLACE, write_path);
const Worker move_with_parents_worker = WORKER(REQ_MOVE_WITH_PARENTS, move);
const Worker mkdir_exclusive_worker = WORKER(REQ_MKDIR_EXCLUSIVE, mkdir_path);
