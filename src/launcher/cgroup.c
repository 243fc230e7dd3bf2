#include "launcher/cgroup.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "async/fiber.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"

#define ROOT "/sys/fs/cgroup"
#define V2_PARENT ROOT "/airlock"
#define V2_CONTAINER_LEAF ROOT "/init"
#define V2_CONTROLLERS "+cpu +memory +pids"
#define MAX_PROCESS_LIST (16 * MIB)
#define DESTROY_TIMEOUT (2 * MINUTE)

enum {
    CPU_PERIOD = 100000,
    MAX_MOVE_ROUNDS = 100,
};

/* Where each controller's files are, and what they are called. */
typedef struct {
    const char *const *folders; /* ends with NULL */
    const char *join, *memory, *tasks, *cpu;
} Hierarchy;

static const Hierarchy v1 = {
    .folders = (const char *const[]){ROOT "/pids", ROOT "/memory", ROOT "/cpu", NULL},
    .join = "tasks", /* unlike cgroup.procs, takes no host-wide lock */
    .memory = "memory.limit_in_bytes",
    .tasks = "pids.max",
    .cpu = "cpu.cfs_quota_us",
};

static const Hierarchy v2 = {
    .folders = (const char *const[]){V2_PARENT, NULL},
    .join = "cgroup.procs",
    .memory = "memory.max",
    .tasks = "pids.max",
    .cpu = "cpu.max",
};

static const Hierarchy *hierarchy(void) {
    struct statfs root;
    return statfs(ROOT, &root) == 0 && root.f_type == CGROUP2_SUPER_MAGIC ? &v2 : &v1;
}

Cgroup cgroup_named(uid_t range, const char *id, const char *process) {
    Cgroup cgroup;
    snprintf(cgroup.name, sizeof(cgroup.name), "airlock-%u-%s-%s", range, id, process);
    return cgroup;
}

static int check_mount(const char *folder, Error *err) {
    struct statfs mount;
    if (statfs(folder, &mount) < 0 ||
        (mount.f_type != CGROUP_SUPER_MAGIC && mount.f_type != CGROUP2_SUPER_MAGIC))
        return fail(err, -ENODEV, "%s is not a cgroup filesystem; mount cgroup v2 at " ROOT, folder);
    if (mount.f_flags & ST_RDONLY)
        return fail(err, -EROFS, "%s is read-only; mount it writable, as a privileged container has it",
                    folder);
    return 0;
}

static bool file_lists(const char *path, char separator, const char *wanted) {
    _buf_ Buf text = {};
    read_file(AT_FDCWD, path, MAX_PROCESS_LIST, &text);
    Str rest = buf_str(&text), item;
    str_strip_suffix(&rest, STR("\n"));
    while (str_next(&rest, separator, &item))
        if (str_equal(item, str_from(wanted)))
            return true;
    return false;
}

static int check_controllers(Error *err) {
    static const char *const controllers[] = {"cpu", "memory", "pids"};
    FOR_EACH(name, controllers)
        if (!file_lists(ROOT "/cgroup.controllers", ' ', *name))
            return fail(err, -ENODEV,
                        "the cgroup controller %s is not available at " ROOT
                        "; enable it on the host, and delegate it if this is a container",
                        *name);

    /* Only the host's own root has no cgroup.type. A process of another pid namespace is listed as 0, and
     * enable_controllers() could not move it. */
    if (path_exists(ROOT "/cgroup.type") && file_lists(ROOT "/cgroup.procs", '\n', "0"))
        return fail(err, -EBUSY,
                    "this container shares its cgroup with processes outside it, so limits cannot be "
                    "set; give it a cgroup of its own, or run it with --cgroupns=host");
    return 0;
}

int cgroup_version(Error *err) {
    if (hierarchy() == &v2)
        return check_mount(ROOT, err) ?: check_controllers(err) ?: 2;
    for (const char *const *folder = v1.folders; *folder; folder++)
        TRY(check_mount(*folder, err));
    return 1;
}

/* Writes to that file, in whichever controller's folder has it. */
static int set_limit(const Cgroup *cgroup, const char *file, uint64_t value, Error *err) {
    _free_ char *text = xasprintf("%" PRIu64, value);
    int r = -ENOENT;
    for (const char *const *folder = hierarchy()->folders; *folder && r == -ENOENT; folder++) {
        _free_ char *path = xasprintf("%s/%s/%s", *folder, cgroup->name, file);
        r = write_setting(AT_FDCWD, path, text);
    }
    if (r < 0)
        return fail(err, -EIO, "cannot set %s: %s; enable the cgroup controllers cpu, memory and pids", file,
                    error_text(r));
    return 0;
}

static int move_processes_to_leaf(void) {
    _buf_ Buf list = {};
    TRY(make_folder(AT_FDCWD, V2_CONTAINER_LEAF, 0755));
    TRY(read_file(AT_FDCWD, ROOT "/cgroup.procs", MAX_PROCESS_LIST, &list));
    for (Str rest = buf_str(&list), line; str_next(&rest, '\n', &line);) {
        _free_ char *pid = str_dup(line);
        write_setting(AT_FDCWD, V2_CONTAINER_LEAF "/cgroup.procs", pid); /* it may have exited since */
    }
    return 0;
}

/* Our cgroups are children of V2_PARENT, not of the root, because of systemd: on a reload it disables the
 * controllers that its own units do not need, and the kernel refuses that only while a child of the root
 * passes them on.
 *
 * In a container, what looks like the root is an ordinary cgroup, which cannot pass controllers on while it
 * has processes of its own. So we move those into a child, as Docker does when it runs in a container. The
 * container's limits still cover them. A process may fork while we do that, hence the loop. */
static int enable_controllers(Error *err) {
    int r = write_setting(AT_FDCWD, ROOT "/cgroup.subtree_control", V2_CONTROLLERS);
    for (int round = 0; r == -EBUSY && round < MAX_MOVE_ROUNDS; round++)
        r = move_processes_to_leaf()
                ?: write_setting(AT_FDCWD, ROOT "/cgroup.subtree_control", V2_CONTROLLERS);
    r = r ?: make_folder(AT_FDCWD, V2_PARENT, 0755)
          ?: write_setting(AT_FDCWD, V2_PARENT "/cgroup.subtree_control", V2_CONTROLLERS);
    if (r < 0)
        return fail(err, -EIO,
                    "cannot enable the cgroup controllers cpu, memory and pids at " ROOT
                    ": %s; in a container, make it privileged",
                    error_text(r));
    return 0;
}

int cgroup_create(const Cgroup *cgroup, const CgroupLimits *limits, Error *err) {
    const Hierarchy *kind = hierarchy();
    if (TRY(cgroup_version(err)) == 2)
        TRY(enable_controllers(err));
    for (const char *const *folder = kind->folders; *folder; folder++) {
        _free_ char *path = xasprintf("%s/%s", *folder, cgroup->name);
        int r = make_folder(AT_FDCWD, path, 0755);
        if (r < 0)
            return fail_code(err, r, "cannot make %s", path);
    }
    TRY(set_limit(cgroup, kind->memory, limits->memory, err));
    TRY(set_limit(cgroup, kind->tasks, limits->tasks, err));
    return set_limit(cgroup, kind->cpu, limits->cpu_percent * CPU_PERIOD / 100, err);
}

int cgroup_join(const Cgroup *cgroup, Error *err) {
    for (const char *const *folder = hierarchy()->folders; *folder; folder++) {
        _free_ char *path = xasprintf("%s/%s/%s", *folder, cgroup->name, hierarchy()->join);
        int r = write_setting(AT_FDCWD, path, "0");
        if (r < 0)
            return fail_code(err, r, "cannot join %s", path);
    }
    return 0;
}

static pid_t first_member(const Cgroup *cgroup) {
    _free_ char *path = xasprintf("%s/%s/cgroup.procs", hierarchy()->folders[0], cgroup->name);
    _buf_ Buf list = {};
    Str line, rest;
    uint64_t pid;
    read_file(AT_FDCWD, path, MIB, &list);
    str_cut(buf_str(&list), '\n', &line, &rest);
    return str_to_u64(line, INT32_MAX, &pid) < 0 || pid == 0 ? -ESRCH : (pid_t)pid;
}

int cgroup_open_process(const Cgroup *cgroup) {
    pid_t pid = TRY(first_member(cgroup));
    _close_ int process = pidfd_open(pid, 0);
    /* Check again, since the pid may have been reused in between. */
    return process >= 0 && first_member(cgroup) == pid ? fd_take(&process) : -ESRCH;
}

static int remove_folders(const Cgroup *cgroup) {
    for (const char *const *folder = hierarchy()->folders; *folder; folder++) {
        _free_ char *path = xasprintf("%s/%s", *folder, cgroup->name);
        if (path_exists(path) && rmdir(path) < 0 && errno != ENOENT) /* a read-only mount never says ENOENT */
            return negative_errno();
    }
    return 0;
}

int cgroup_destroy(const Cgroup *cgroup, Error *err) {
    int r;
    for (usec_t deadline = after(DESTROY_TIMEOUT);
         (r = remove_folders(cgroup)) == -EBUSY && clock_now() < deadline;) {
        _close_ int process = cgroup_open_process(cgroup);
        if (process >= 0 && pidfd_send_signal(process, SIGKILL, NULL, 0) == 0)
            fd_wait(process, POLLIN, deadline);
        else
            fiber_sleep(MSEC); /* the last thread is on its way out */
    }
    return r < 0 ? fail_code(err, r, "cannot remove the cgroup %s", cgroup->name) : 0;
}

bool cgroup_any_in_range(uid_t range) {
    _strv_ Strv names = {};
    _free_ char *prefix = xasprintf("airlock-%u-", range);
    list_folder(AT_FDCWD, hierarchy()->folders[0], &names);
    for (size_t i = 0; i < names.count; i++)
        if (strncmp(names.items[i], prefix, strlen(prefix)) == 0)
            return true;
    return false;
}
