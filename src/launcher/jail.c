#include "launcher/jail.h"

#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

#include "async/fiber.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "launcher/uids.h"

#define SLOTS HOME_JAILS "/slots"
#define LOCKS HOME_JAILS "/lock"
#define EXIT_TIMEOUT (10 * SEC)

int jails_prepare(Error *err) {
    int r = make_folder(AT_FDCWD, HOME_JAILS, 0700);
    if (r >= 0)
        r = make_folder(AT_FDCWD, SLOTS, 0700);
    for (const VmmDriver *const *driver = vmm_drivers; *driver && r >= 0; driver++) {
        _free_ char *folder = xasprintf(HOME_JAILS "/%s", (*driver)->name);
        r = make_folder(AT_FDCWD, folder, 0700);
    }
    if (r >= 0)
        r = write_file(AT_FDCWD, LOCKS, STR(""), 0600);
    return r < 0 ? fail_code(err, r, "cannot make %s/" HOME_JAILS, home_path()) : 0;
}

static char *slot_holder(const char *slot) {
    _free_ char *path = xasprintf(SLOTS "/%s", slot);
    char id[sizeof(((Jail *)NULL)->id)];
    ssize_t length = readlink(path, id, sizeof(id));
    return str_dup((Str){id, (size_t)MAX(length, 0)});
}

int jails_list(Strv *ret) {
    _strv_ Strv slots = {};
    TRY(list_folder(AT_FDCWD, SLOTS, &slots));
    for (size_t i = 0; i < slots.count; i++) {
        _free_ char *id = slot_holder(slots.items[i]);
        if (*id)
            STRV_ADD(ret, id);
    }
    return 0;
}

int jails_open_any_vmm(uid_t uids) {
    _strv_ Strv ids = {};
    jails_list(&ids);
    for (size_t i = 0; i < ids.count; i++) {
        const Cgroup cgroup = cgroup_named(uids, ids.items[i], "vmm");
        int process = cgroup_open_process(&cgroup);
        if (process >= 0)
            return process;
    }
    return -ESRCH;
}

static int find_slot(const Jail *jail) {
    _strv_ Strv slots = {};
    TRY(list_folder(AT_FDCWD, SLOTS, &slots));
    for (size_t i = 0; i < slots.count; i++) {
        _free_ char *id = slot_holder(slots.items[i]);
        uint64_t slot;
        if (streq(id, jail->id) && str_to_u64(str_from(slots.items[i]), MAX_JAILS - 1, &slot) == 0)
            return (int)slot;
    }
    return -ENOENT;
}

static int claim_slot(const Jail *jail, Error *err) {
    for (int slot = 0; slot < MAX_JAILS; slot++) {
        _free_ char *path = xasprintf(SLOTS "/%d", slot);
        if (symlink(jail->id, path) == 0)
            return slot;
        if (errno != EEXIST)
            return fail_errno(err, "cannot make a jail in %s", home_path());
    }
    return fail(err, -EAGAIN, "this home is running %d sandboxes already; remove one", MAX_JAILS);
}

int jail_name(const Launcher *launcher, const char *id, Jail *ret, Error *err) {
    Jail jail = {.launcher = launcher, .lock = -1};
    if (!str_is_word(str_from(id), "") || !STR_COPY(jail.id, str_from(id)))
        return fail(err, -EINVAL, "that is not a jail's id");
    jail.vmm_cgroup = cgroup_named(launcher->uids, id, "vmm");
    jail.gateway_cgroup = cgroup_named(launcher->uids, id, "gateway");
    *ret = jail;
    return 0;
}

int jail_lock(Jail *jail, Error *err) {
    /* Each id locks one byte of an empty file. */
    struct flock range = {.l_type = F_WRLCK, .l_start = str_hash(str_from(jail->id)), .l_len = 1};
    _close_ int lock = open_at(AT_FDCWD, LOCKS, O_RDWR, 0);
    if (lock < 0 || fcntl(lock, F_OFD_SETLKW, &range) < 0)
        return fail_errno(err, "cannot lock the jail");
    jail->lock = fd_take(&lock);
    return 0;
}

void jail_unlock(Jail *jail) {
    fd_close(&jail->lock);
}

static void set_paths(Jail *jail, const VmmDriver *driver) {
    snprintf(jail->folder, sizeof(jail->folder), HOME_JAILS "/%s/%s", driver->name, jail->id);
    snprintf(jail->root, sizeof(jail->root), "%s/root", jail->folder);
}

static void set_uids(Jail *jail, int slot) {
    jail->vmm_uid = jail->launcher->uids + UID_FIRST_JAIL + 2 * (uid_t)slot;
    jail->gateway_uid = jail->vmm_uid + 1;
}

int jail_create(Jail *jail, const VmmDriver *driver, Error *err) {
    if (find_slot(jail) >= 0)
        return fail(err, -EEXIST, "the jail %s exists already", jail->id);
    set_uids(jail, TRY(claim_slot(jail, err)));
    set_paths(jail, driver);

    /* The setgid bit gives the VMM's sockets the server's group, so that the server can connect to them. */
    _free_ char *sockets = xasprintf("%s/" VM_SOCKETS, jail->root);
    if (mkdir(jail->folder, 0700) < 0 || mkdir(jail->root, 0755) < 0 || mkdir(sockets, 0700) < 0 ||
        chown(sockets, jail->vmm_uid, jail->launcher->uids + UID_SERVER) < 0 ||
        chmod(sockets, S_ISGID | 0710) < 0)
        return fail_errno(err, "cannot make a jail in %s", home_path());
    return 0;
}

int jail_find(Jail *jail, Error *err) {
    int slot = find_slot(jail);
    for (const VmmDriver *const *driver = vmm_drivers; *driver && slot >= 0; driver++) {
        set_uids(jail, slot);
        set_paths(jail, *driver);
        if (path_exists(jail->folder))
            return 0;
    }
    return fail(err, -ESRCH, "its jail is gone");
}

usec_t jail_kill(const Jail *jail) {
    _close_ int vmm = cgroup_kill_process(&jail->vmm_cgroup);
    usec_t start = clock_now();
    _close_ int gateway = cgroup_kill_process(&jail->gateway_cgroup);
    return vmm >= 0 && fd_wait(vmm, POLLIN, after(EXIT_TIMEOUT)) == 0 ? clock_now() - start : 0;
}

int jail_remove(Jail *jail, Error *err) {
    TRY(cgroup_destroy(&jail->vmm_cgroup, err));
    TRY(cgroup_destroy(&jail->gateway_cgroup, err));
    for (const VmmDriver *const *driver = vmm_drivers; *driver; driver++) {
        set_paths(jail, *driver);
        int r = remove_tree(AT_FDCWD, jail->folder);
        if (r < 0)
            return fail_code(err, r, "cannot remove %s/%s", home_path(), jail->folder);
    }

    /* Last, so that the uids are reused only when nothing of theirs is left. */
    int slot = find_slot(jail);
    _free_ char *path = xasprintf(SLOTS "/%d", slot);
    return slot >= 0 && unlink(path) < 0 ? fail_errno(err, "cannot release the jail's uids") : 0;
}

/* Returns a mount of that one file, which is not attached anywhere yet. */
static int clone_file(const Jail *jail, const JailFile *file, Error *err) {
    struct stat status;
    if (fstat(file->fd, &status) < 0 || !S_ISREG(status.st_mode))
        return fail(err, -EINVAL, "a jail takes regular files only");
    if (file->is_writable ? status.st_uid != jail->launcher->uids + UID_SERVER
                          : (status.st_mode & 0026) != S_IROTH)
        return fail(err, -EPERM, "the file for \"%s\" has the wrong owner or mode; run `sudo airlock setup`",
                    vm_file_names[file->name]);
    if (file->is_writable && (fchown(file->fd, (uid_t)-1, jail->vmm_uid) < 0 || fchmod(file->fd, 0660) < 0))
        return fail_errno(err, "cannot hand a file to the jail");
    int tree = open_tree(file->fd, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    return tree < 0 ? fail_errno(err, "cannot put a file into the jail") : tree;
}

static int attach_file(const Jail *jail, const JailFile *file, int tree, Error *err) {
    unsigned long flags = MS_NOSUID | MS_NODEV | MS_NOEXEC | (file->is_writable ? 0 : MS_RDONLY);
    _free_ char *path = xasprintf("%s/%s", jail->root, vm_file_names[file->name]);
    if (mknod(path, S_IFREG, 0) < 0 || move_mount(tree, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH) < 0 ||
        mount(NULL, path, NULL, MS_BIND | MS_REMOUNT | flags, NULL) < 0)
        return fail_errno(err, "cannot put a file into the jail");
    return 0;
}

typedef struct {
    int of[VM_FILE_COUNT];
    size_t count;
} Trees;

static void trees_close(Trees *trees) {
    while (trees->count > 0)
        close(trees->of[--trees->count]);
}

int jail_mount_files(const Jail *jail, const JailFile *files, size_t count, Error *err) {
    /* A file can be cloned only from the namespace in which it was opened. */
    _cleanup_(trees_close) Trees trees = {};
    for (; trees.count < MIN(count, COUNT(trees.of)); trees.count++)
        trees.of[trees.count] = TRY(clone_file(jail, &files[trees.count], err));
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return fail_errno(err, "cannot make a mount namespace");
    for (size_t i = 0; i < trees.count; i++)
        TRY(attach_file(jail, &files[i], trees.of[i], err));
    return 0;
}

int jail_open_sockets(const Jail *jail, Error *err) {
    /* The VMM may own the root folder, so no link in it is followed. */
    _close_ int root = open_folder(AT_FDCWD, jail->root);
    int fd = open_beneath(root, VM_SOCKETS, O_PATH | O_DIRECTORY);
    return fd < 0 ? fail_code(err, fd, "cannot open the jail's sockets") : fd;
}
