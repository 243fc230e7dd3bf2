#include "guest/build_mounts.h"

#include <inttypes.h>
#include <libgen.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"

typedef struct {
    Str fields;
    size_t number;
    int root;  /* of the mount, once it is attached; a command may rename its path */
    Strv made; /* the mount point and the folders above it, if they were missing; outermost first */
} Mount;

static bool has_type(const Mount *what, const char *type) {
    return str_equal(field_get(what->fields, TAG_NAME), str_from(type));
}

static int set_owner_and_mode(const Mount *what, const char *path) {
    uid_t uid = (uid_t)field_uint(what->fields, TAG_UID);
    gid_t gid = (gid_t)field_uint(what->fields, TAG_GID);
    return chown(path, uid, gid) < 0 || chmod(path, (mode_t)field_uint(what->fields, TAG_MODE)) < 0
               ? negative_errno()
               : 0;
}

/* The host has already put a bind mount's files in place, and those of a cache that is not new. */
static int make_source(const Mount *what, const char *source) {
    if (has_type(what, "file"))
        return write_file(AT_FDCWD, source, field_get(what->fields, TAG_TEXT), 0600)
                   ?: set_owner_and_mode(what, source);
    if (has_type(what, "cache") && !path_exists(source))
        return make_folder(AT_FDCWD, source, 0700) ?: set_owner_and_mode(what, source);
    return 0;
}

static int make_mount_point(Mount *what, const char *path, bool is_folder) {
    _free_ char *copy = xstrdup(path);
    if (path_exists(path))
        return 0;
    TRY(make_mount_point(what, dirname(copy), true));
    if ((is_folder ? mkdir(path, 0755) : mknod(path, S_IFREG | 0644, 0)) < 0)
        return negative_errno();
    STRV_ADD(&what->made, path);
    return 0;
}

static int attach(Mount *what, const char *path) {
    _free_ char *source = field_text(what->fields, TAG_TARGET);
    uint64_t size = field_uint(what->fields, TAG_SIZE);
    _free_ char *options = size ? xasprintf("size=%" PRIu64, size) : NULL;
    bool is_tmpfs = has_type(what, "tmpfs");
    struct stat status = {.st_mode = S_IFDIR};
    TRY(make_source(what, source));
    if (!is_tmpfs && stat(source, &status) < 0)
        return negative_errno();
    TRY(make_mount_point(what, path, S_ISDIR(status.st_mode)));
    if ((is_tmpfs ? mount("tmpfs", path, "tmpfs", MS_NOSUID, options)
                  : mount(source, path, NULL, MS_BIND, NULL)) < 0)
        return negative_errno();
    what->root = TRY(open_at(AT_FDCWD, path, O_PATH, 0));
    return 0;
}

static void detach(const Mount *what) {
    if (what->root >= 0)
        umount2(fd_path(what->root).text, MNT_DETACH);
    for (size_t i = what->made.count; i-- > 0;)
        if (rmdir(what->made.items[i]) < 0 && errno == ENOTDIR)
            unlink(what->made.items[i]);
}

/* A mount becomes read-only last, as the mount points of others may have to be made in it. */
static int attach_all(Mount *mounts, size_t count, Error *err) {
    make_folder(AT_FDCWD, GUEST_BUILD_STEP_FILES, 0700);
    FOR_EACH_OF(what, mounts, count) {
        _free_ char *path = field_text(what->fields, TAG_PATH);
        int r = attach(what, path);
        if (r < 0)
            return fail_code(err, r, "cannot mount anything at %.200s", path);
    }
    FOR_EACH_OF(what, mounts, count)
        if (field_uint(what->fields, TAG_FLAGS) & FLAG_READ_ONLY &&
            mount_setattr(what->root, "", AT_EMPTY_PATH, &(struct mount_attr){.attr_set = MOUNT_ATTR_RDONLY},
                          sizeof(struct mount_attr)) < 0)
            return fail_errno(err, "cannot make a mount read-only");
    return 0;
}

static int outer_first(const void *a, const void *b) {
    const Mount *one = a, *other = b;
    size_t first = field_get(one->fields, TAG_PATH).len, second = field_get(other->fields, TAG_PATH).len;
    return first != second ? (first > second) - (first < second) : one->number > other->number ? 1 : -1;
}

/* A worker ends with its one request, so nothing here is freed or closed. */
static int hold_mounts(Str fields, Buf *result, Error *err) {
    static Mount mounts[GUEST_MAX_BUILD_MOUNTS];
    size_t count = 0;
    for (Str each; count < COUNT(mounts) && field_next(&fields, TAG_MOUNT, &each); count++)
        mounts[count] = (Mount){each, count, -1};
    qsort(mounts, count, sizeof(Mount), outer_first);

    int r = attach_all(mounts, count, err) ?: worker_send(MSG_STARTED, STR("")) ?: worker_receive(&(Str){});
    while (count > 0)
        detach(&mounts[--count]);
    remove_tree(AT_FDCWD, GUEST_BUILD_STEP_FILES);
    return r;
}

const Worker build_mount_worker = WORKER(REQ_BUILD_MOUNT, hold_mounts);
