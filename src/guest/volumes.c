#include "guest/volumes.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "guest/account.h"

#define RESIZE_TIMEOUT (60 * SEC)
#define RESIZE_POLL (2 * MSEC)

/* The source of the empty filesystem that stands in for a volume, so that no write goes to the disk below. */
#define STAND_IN "no-volume"

/* These are from Linux's headers, which clash with sys/mount.h or may be too old. */
#define IOCTL_FREEZE _IOWR('X', 119, int)
#define IOCTL_THAW _IOWR('X', 120, int)
#define IOCTL_SHUTDOWN _IOR('X', 125, uint32_t)
enum {
    SHUTDOWN_WITHOUT_FLUSH = 2,
    MOUNT_BENEATH = 0x200,
};

typedef struct {
    char device[16];
    dev_t number;
} Drive;

static Drive drives[GUEST_VOLUME_DRIVES];

bool volume_drive_note(const char *device, uint64_t size) {
    struct stat status;
    uint64_t index = size / GUEST_DRIVE_MARK - 1;
    if (index >= GUEST_VOLUME_DRIVES || stat(device, &status) < 0)
        return false;
    STR_COPY(drives[index].device, str_from(device));
    drives[index].number = status.st_rdev;
    return true;
}

/* The set that has only the drive with this device number, or is empty. */
static uint64_t set_of(dev_t number) {
    FOR_EACH(drive, drives)
        if (drive->number == number)
            return UINT64_C(1) << (drive - drives);
    return 0;
}

bool volume_drive_is_known(dev_t number) {
    return set_of(number) != 0;
}

static const Drive *drive_in(Str fields) {
    return &drives[field_uint(fields, TAG_DRIVE) % GUEST_VOLUME_DRIVES];
}

/* A worker may outlive its request, or come back with a restored guest. The next one waits for it. */
static int lock_drives(int kind, Error *err) {
    _close_ int lock = open_at(AT_FDCWD, "/sys/module/virtio_blk", O_RDONLY | O_DIRECTORY, 0);
    return lock < 0 || flock(lock, kind) < 0 ? fail_errno(err, "cannot lock the drives") : fd_take(&lock);
}

typedef struct {
    dev_t number;
    bool is_stand_in;
    char path[PATH_MAX];
} Mounted;

/* The kernel writes a blank, or a backslash, as a backslash and three octal digits. */
static void unescape(Str text, char path[PATH_MAX]) {
    size_t length = 0;
    for (; text.len > 0 && length < PATH_MAX - 1; length++) {
        bool is_escape = text.ptr[0] == '\\' && text.len >= 4;
        path[length] = (char)(is_escape ? (text.ptr[1] & 7) << 6 | (text.ptr[2] & 7) << 3 | (text.ptr[3] & 7)
                                        : text.ptr[0]);
        text = str_skip(text, is_escape ? 4 : 1);
    }
    path[length] = '\0';
}

/* Takes the last line off the text of /proc/self/mountinfo, so that inner mounts come first. */
static bool take_mount(Str *table, Mounted *ret) {
    if (!str_strip_suffix(table, STR("\n")))
        return false;
    const char *end = memrchr(table->ptr, '\n', table->len);
    Str line = str_skip(*table, end ? (size_t)(end + 1 - table->ptr) : 0), words[5] = {};
    table->len -= line.len;
    FOR_EACH(word, words)
        str_next(&line, ' ', word);
    ret->number = makedev(str_number_after(words[2], STR("")), str_number_after(words[2], STR(":")));
    ret->is_stand_in = memmem(line.ptr, line.len, " " STAND_IN " ", strlen(STAND_IN) + 2);
    unescape(words[4], ret->path);
    return true;
}

static int read_mounts(Buf *table, Error *err) {
    int r = read_file(AT_FDCWD, "/proc/self/mountinfo", 16 * MIB, table);
    return r < 0 ? fail_code(err, r, "cannot list the mounts") : 0;
}

/* Fails if another mount hides this one. */
static int open_mount(const Mounted *mounted) {
    struct stat status;
    _close_ int root = TRY(open_at(AT_FDCWD, mounted->path, O_RDONLY | O_NONBLOCK, 0));
    return fstat(root, &status) == 0 && status.st_dev == mounted->number ? fd_take(&root) : -EXDEV;
}

/* Returns a mount that is not attached anywhere yet. */
static int new_mount(const char *type, const char *source, bool read_only) {
    _close_ int context = fsopen(type, FSOPEN_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "source", source, 0) < 0 ||
        (read_only && fsconfig(context, FSCONFIG_SET_FLAG, "ro", NULL, 0) < 0) ||
        (streq(type, "ext4") && fsconfig(context, FSCONFIG_SET_FLAG, "noinit_itable", NULL, 0) < 0) ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return negative_errno();
    int made = fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOATIME | (read_only ? MOUNT_ATTR_RDONLY : 0));
    return made < 0 ? negative_errno() : made;
}

/* When it `replaces` another mount, there is no moment at which the path has neither. */
static int attach(int made, const char *path, bool replaces) {
    if (move_mount(made, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH | (replaces ? MOUNT_BENEATH : 0)) < 0)
        return negative_errno();
    return replaces && umount2(path, MNT_DETACH) < 0 ? negative_errno() : 0;
}

static bool is_listed(Str fields, const char *path) {
    for (Str given; field_next(&fields, TAG_PATH, &given);) {
        _free_ char *text = str_dup(given), *real = realpath(text, NULL);
        if (real && streq(real, path))
            return true;
    }
    return false;
}

/* The shutdown makes the files that are still open fail at once, and not only when their cache misses. */
static void detach_one(const Mounted *mounted, bool leaves_stand_in) {
    _close_ int root = open_mount(mounted);
    if (root < 0)
        return;
    ioctl(root, IOCTL_SHUTDOWN, &(uint32_t){SHUTDOWN_WITHOUT_FLUSH});
    _close_ int stand_in = leaves_stand_in ? new_mount("tmpfs", STAND_IN, true) : -1;
    if (stand_in < 0 || attach(stand_in, mounted->path, true) < 0)
        umount2(mounted->path, MNT_DETACH);
}

/* A filesystem holds its device exclusively until its last file is closed, and its last write has ended. */
static bool is_in_use(const Drive *drive) {
    _close_ int device = open_at(AT_FDCWD, drive->device, O_RDONLY | O_EXCL, 0);
    return device < 0 || ioctl(device, BLKFLSBUF, 0) < 0;
}

static int detach_stale(Str fields, Buf *result, Error *err) {
    _close_ int lock = TRY(lock_drives(LOCK_EX, err));
    _buf_ Buf table = {};
    Mounted mounted;
    uint64_t kept = field_uint(fields, TAG_DRIVES), in_use = 0;
    TRY(read_mounts(&table, err));
    for (Str rest = buf_str(&table); take_mount(&rest, &mounted);)
        if (set_of(mounted.number) & ~kept || (mounted.is_stand_in && !is_listed(fields, mounted.path)))
            detach_one(&mounted, is_listed(fields, mounted.path));
    FOR_EACH(drive, drives)
        in_use |= is_in_use(drive) ? set_of(drive->number) : 0;
    field_put_uint(result, TAG_DRIVES, in_use);
    return 0;
}

/* The driver learns of the new size from an interrupt, which may come after the request. */
static int await_size(const Drive *drive, uint64_t wanted) {
    _close_ int device = TRY(open_at(AT_FDCWD, drive->device, O_RDONLY, 0));
    uint64_t size = 0;
    for (usec_t deadline = after(RESIZE_TIMEOUT); ioctl(device, BLKGETSIZE64, &size) < 0 || size != wanted;
         usleep(RESIZE_POLL))
        if (clock_now() > deadline)
            return -ETIMEDOUT;
    return 0;
}

int make_mount_point(const char *path) {
    _free_ char *copy = xstrdup(path);
    const char *parent = dirname(copy);
    struct stat above;
    if (path_exists(path))
        return 0;
    TRY(make_mount_point(parent));
    return stat(parent, &above) < 0 || mkdir(path, 0755) < 0 || chown(path, above.st_uid, above.st_gid) < 0
               ? negative_errno()
               : 0;
}

/* Programs such as initdb insist on an empty folder. */
static int give_to_owner(const Drive *drive, const Account *owner) {
    _close_ int root = TRY(new_mount("ext4", drive->device, false));
    unlinkat(root, "lost+found", AT_REMOVEDIR);
    return fchownat(root, "", owner->uid, owner->gid, AT_EMPTY_PATH) < 0 ? negative_errno() : 0;
}

static int open_volume(const Drive *drive, bool read_only, const Account *owner) {
    struct stat status;
    _close_ int root = TRY(new_mount("ext4", drive->device, read_only));
    if (fstat(root, &status) < 0 || status.st_uid != GUEST_NO_OWNER)
        return fd_take(&root);
    fd_close(&root);
    TRY(give_to_owner(drive, owner));
    return new_mount("ext4", drive->device, read_only);
}

static int mount_at(const char *given, Str fields, Str table, const Account *owner) {
    const Drive *drive = drive_in(fields);
    TRY(make_mount_point(given));
    _free_ char *path = realpath(given, NULL);
    if (!path)
        return negative_errno();
    bool has_stand_in = false;
    for (Mounted mounted; take_mount(&table, &mounted);) {
        if (mounted.number == drive->number)
            return 0;
        has_stand_in |= mounted.is_stand_in && streq(mounted.path, path);
    }
    TRY(await_size(drive, field_uint(fields, TAG_SIZE)));
    _close_ int root = TRY(open_volume(drive, field_uint(fields, TAG_FLAGS) & FLAG_READ_ONLY, owner));
    return attach(root, path, has_stand_in);
}

static int mount_volume(Str fields, Buf *result, Error *err) {
    _close_ int lock = TRY(lock_drives(LOCK_EX, err));
    _free_ char *path = field_text(fields, TAG_PATH), *user = field_text(fields, TAG_NAME);
    _buf_ Buf table = {};
    struct stat status;
    Account owner = {};
    account_find(user, &owner, NULL); /* root, if the user has been deleted */
    if (stat(path, &status) == 0 && !S_ISDIR(status.st_mode))
        return fail(err, -ENOTDIR, "that is not a folder; give another path");
    TRY(read_mounts(&table, err));
    int r = mount_at(path, fields, buf_str(&table), &owner);
    return r < 0 ? fail(err, r, "%s", strerror(-r)) : 0;
}

int volume_open_root(Str fields, Error *err) {
    const Drive *drive = drive_in(fields);
    _buf_ Buf table = {};
    Mounted mounted;
    int root = -1;
    TRY(read_mounts(&table, err));
    for (Str rest = buf_str(&table); root < 0 && take_mount(&rest, &mounted);)
        root = mounted.number == drive->number ? open_mount(&mounted) : -1;
    return root < 0 ? fail(err, -ENOENT, "the volume is not mounted") : root;
}

/* The stream is also closed when the server is replaced, so no crash leaves the volume frozen. */
static int freeze_volume(Str fields, Buf *result, Error *err) {
    _close_ int lock = TRY(lock_drives(LOCK_SH, err));
    _close_ int root = TRY(volume_open_root(fields, err));
    if (ioctl(root, IOCTL_FREEZE, 0) < 0)
        return fail_errno(err, "cannot freeze the volume");
    if (worker_send(MSG_STARTED, STR("")) == 0)
        worker_receive(&(Str){});
    ioctl(root, IOCTL_THAW, 0);
    return 0;
}

const Worker volumes_detach_worker = WORKER(REQ_VOLUMES_DETACH, detach_stale);
const Worker volume_mount_worker = WORKER(REQ_VOLUME_MOUNT, mount_volume);
const Worker volume_freeze_worker = WORKER(REQ_VOLUME_FREEZE, freeze_volume);
