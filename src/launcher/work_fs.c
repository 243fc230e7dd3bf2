#include "launcher/work_fs.h"

#include <ftw.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "async/fiber.h"
#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/log.h"
#include "launcher/jail.h"
#include "launcher/work_loop.h"

#include <linux/fs.h>

#define DRAFT HOME_WORK_IMAGE ".new"
#define MOUNT_POINT HOME_RUN "/work"
#define LAST_FAILURE HOME_RUN "/work-failure" /* why no image could be made, for `airlock doctor` */

/* At the top of the filesystem. The server sees only the folder. */
#define FILLER "filler"
#define FOLDER "files"

/* XFS needs two allocation groups, and keeps 0.6% of each for itself. It grows by more of the same size. */
#define GROUP_SIZE "4g"
#define FIRST_SIZE (4 * GIB + 256 * MIB)

/* Copies of a home have the same UUID. Without `allocsize`, a growing file could claim all the free space. */
#define MOUNT_OPTIONS "nouuid,allocsize=1m"

#define MKFS_TIMEOUT (2 * MINUTE)
#define STOP_TIMEOUT (1 * MINUTE)

enum {
    MAX_OPEN_FOLDERS = 16
};

static int is_file(const char *path, const struct stat *status, int kind, struct FTW *position) {
    return kind != FTW_D;
}

static bool plain_folder_has_files(void) {
    return nftw(HOME_WORK, is_file, MAX_OPEN_FOLDERS, FTW_PHYS) > 0;
}

static bool plain_folder_has_reflinks(void) {
    _close_ int folder = open_folder(AT_FDCWD, path_exists(HOME_WORK) ? HOME_WORK : ".");
    return xfs_has_reflinks(folder);
}

/* Asking for the filesystem loads its module. */
static int check_kernel(Error *err) {
    _close_ int context = fsopen("xfs", FSOPEN_CLOEXEC);
    if (context < 0 && errno == ENODEV)
        return fail(err, -ENODEV,
                    "this kernel has no XFS; run `sudo modprobe xfs`, or use a kernel that has it");
    return loop_check(err);
}

static int check_can_create(Error *err) {
    _free_ char *mkfs = program_find("mkfs.xfs");
    return mkfs ? check_kernel(err)
                : fail(err, ERR_NOT_SET_UP, "mkfs.xfs is missing; run `sudo apt-get install xfsprogs`");
}

static int check_nothing_is_hidden(Error *err) {
    if (plain_folder_has_files())
        return fail(err, -EEXIST,
                    "the folder " HOME_WORK " has files of its own, which would be hidden; move either of "
                    "the two away");
    return 0;
}

/* The host's later mounts still reach us, where it shares them. */
static int enter_namespace(Error *err) {
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0)
        return fail(err, -EPERM, "there can be no mount namespace: %s; in a container, make it privileged",
                    strerror(errno));
    return 0;
}

/* Returns the folder for the server, as a mount that is not attached anywhere yet. */
static int open_contents(WorkSpace *space) {
    if (chmod(MOUNT_POINT, 0700) < 0)
        return negative_errno();
    space->filler = TRY(open_at(AT_FDCWD, MOUNT_POINT "/" FILLER, O_RDWR | O_CREAT, 0600));
    TRY(make_folder(AT_FDCWD, MOUNT_POINT "/" FOLDER, 0700));
    int tree = open_tree(AT_FDCWD, MOUNT_POINT "/" FOLDER, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    return tree < 0 ? negative_errno() : tree;
}

/* Returns what open_contents() does. A device that is mounted already gives that same filesystem. */
static int mount_image(const char *path, WorkSpace *space, Error *err) {
    LoopDevice device;
    TRY(enter_namespace(err));
    TRY(loop_open(path, &device, err));
    space->loop = device.fd;
    space->image = open_at(AT_FDCWD, path, O_RDWR, 0);
    if (space->image < 0 || make_folder(AT_FDCWD, MOUNT_POINT, 0700) < 0)
        return fail_errno(err, "cannot prepare to mount it");

    int tree = mount(device.path, MOUNT_POINT, "xfs", MS_NODEV | MS_NOSUID | MS_NOEXEC | MS_NOATIME,
                     MOUNT_OPTIONS) < 0
                   ? negative_errno()
                   : open_contents(space);
    umount2(MOUNT_POINT, MNT_DETACH);
    if (tree < 0)
        return fail(
            err, -EIO,
            "XFS refuses it (%s), and `dmesg` may say why; free some space if the disk is full, or else "
            "run `xfs_repair -f` on it",
            error_text(tree));
    return tree;
}

/* Btrfs would otherwise need new blocks for each write, whatever was allocated. */
static void overwrite_in_place(int file) {
    int flags;
    if (ioctl(file, FS_IOC_GETFLAGS, &flags) == 0)
        ioctl(file, FS_IOC_SETFLAGS, &(int){flags | FS_NOCOW_FL});
}

static int format_draft(Error *err) {
    _close_ int file = open_at(AT_FDCWD, DRAFT, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (file >= 0)
        overwrite_in_place(file);
    if (file < 0 || ftruncate(file, FIRST_SIZE) < 0)
        return fail_errno(err, "cannot write to %s", home_path());

    /* The two trees that are left out would each reserve more of every allocation group. */
    static const char group_size[] = "agsize=" GROUP_SIZE, draft[] = DRAFT;
    return subprocess_run(
        &(Subprocess){.argv = ARGV("mkfs.xfs", "-q", "-K", "-b", "size=4096", "-s", "size=4096", "-m",
                                   "reflink=1,rmapbt=0,finobt=0", "-l", "size=64m", "-d", group_size, draft),
                      .timeout = MKFS_TIMEOUT},
        err);
}

/* The image gets its name only once it has been seen to work on this host. */
static int create_image(WorkSpace *space, Error *err) {
    TRY(check_can_create(err));
    TRY(format_draft(err));
    _close_ int tree = TRY(mount_image(DRAFT, space, err));
    int r = work_space_trim(space) ?: work_space_repair(space) ?: rename_durably(DRAFT, HOME_WORK_IMAGE);
    return r < 0 ? fail_code(err, r, "cannot allocate its blocks") : fd_take(&tree);
}

static int create_image_or_explain(WorkFs *work) {
    Error why;
    unlink(DRAFT);
    unlink(LAST_FAILURE);
    int tree = create_image(&work->space, &why);
    if (tree < 0) {
        work_fs_close(work);
        unlink(DRAFT);
        write_file(AT_FDCWD, LAST_FAILURE, str_from(why.message), 0644);
        log_line("saves will be slow, as %s/" HOME_WORK_IMAGE " cannot be made: %s", home_path(),
                 why.message);
    }
    return tree;
}

static int open_image(WorkSpace *space, Error *err) {
    int r = check_nothing_is_hidden(err) ?: check_kernel(err) ?: mount_image(HOME_WORK_IMAGE, space, err);
    return r < 0 ? fail_context(err, r, "cannot mount %s/" HOME_WORK_IMAGE, home_path()) : r;
}

int work_fs_open(WorkFs *work, Error *err) {
    /* The server owns the folder above, so it could have put a link here. */
    int r = make_folder(AT_FDCWD, HOME_WORK, 0700);
    struct stat status;
    if (r < 0 || lstat(HOME_WORK, &status) < 0 || !S_ISDIR(status.st_mode))
        return fail_code(err, r ?: -ENOTDIR, "cannot make %s/" HOME_WORK, home_path());

    _close_ int tree = -1;
    if (!path_exists(HOME_WORK_IMAGE) && !plain_folder_has_reflinks() && !plain_folder_has_files())
        tree = create_image_or_explain(work);
    if (tree < 0 && !path_exists(HOME_WORK_IMAGE))
        return 0;
    if (tree < 0)
        tree = TRY(open_image(&work->space, err));
    if (pipe2(work->launcher, O_CLOEXEC) < 0 ||
        move_mount(tree, "", AT_FDCWD, HOME_WORK, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return fail_errno(err, "cannot mount %s/" HOME_WORK, home_path());
    work->is_mounted = true;
    return 0;
}

void work_fs_close(WorkFs *work) {
    fd_close(&work->space.filler);
    fd_close(&work->space.image);
    fd_close(&work->space.loop);
    fd_close_pair(&work->launcher);
}

void work_fs_stop(WorkFs *work, uid_t uids, pid_t resizer) {
    work_fs_close(work);
    if (!work->is_mounted)
        return;
    _close_ int vmm = jails_open_any_vmm(uids), process = resizer && vmm < 0 ? pidfd_open(resizer, 0) : -1;
    if (process >= 0 && fd_wait(process, POLLIN, after(STOP_TIMEOUT)) == 0)
        waitpid(resizer, NULL, 0);

    /* A resizer that stays keeps the mount, so that an operator can reach the files through it. */
    if (vmm < 0 || unshare(CLONE_NEWNS) == 0)
        umount2(HOME_WORK, MNT_DETACH | UMOUNT_NOFOLLOW);
}

int work_fs_describe(Error *note) {
    if (path_exists(HOME_WORK_IMAGE)) {
        int r = check_nothing_is_hidden(note) ?: check_kernel(note);
        return r < 0 ? fail_context(note, r, "cannot mount " HOME_WORK_IMAGE)
                     : fail(note, 1, "by an XFS in the file " HOME_WORK_IMAGE);
    }
    if (plain_folder_has_reflinks())
        return fail(note, 1, "by the host's XFS");
    if (check_can_create(note) < 0)
        return fail_context(note, 0, "none, so saves and forks are slow");
    if (!plain_folder_has_files())
        return fail(note, 1, "by an XFS in the file " HOME_WORK_IMAGE ", once the server has made that");

    _buf_ Buf failure = {};
    read_file(AT_FDCWD, LAST_FAILURE, KIB, &failure);
    return fail(note, 0,
                "none, so saves and forks are slow: " HOME_WORK " is a plain folder (%s); remove any failed "
                "sandbox, run `sudo airlock shutdown --suspend`, and delete that folder",
                buf_len(&failure) ? buf_cstr(&failure) : "it already had files");
}
