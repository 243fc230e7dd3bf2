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
#include "launcher/cgroup_layout.h"

#define V2_PARENT "/airlock"
#define V2_CONTROLLERS "+cpu +memory +pids"
#define MAX_PROCESS_LIST (16 * MIB)
#define DESTROY_TIMEOUT (2 * MINUTE)

enum {
    CPU_PERIOD = 100000,
    MAX_MOVE_ROUNDS = 100,
};

/* The caller frees the path. With no `cgroup`, it is that of the folder which has them all. */
static char *path_of(const CgroupLayout *layout, Controller controller, const Cgroup *cgroup,
                     const char *file) {
    return xasprintf("%s%s/%s/%s", layout->folders[controller], layout->version == 2 ? V2_PARENT : "",
                     cgroup ? cgroup->name : "", file);
}

/* v1 has a folder for each controller, and v2 one for all. */
static Controller count_folders(const CgroupLayout *layout) {
    return layout->version == 2 ? 1 : CONTROLLER_COUNT;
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
        return fail(err, -ENODEV, "%s is not a cgroup filesystem; mount cgroup v2 at " CGROUP_MOUNT, folder);
    if (mount.f_flags & ST_RDONLY)
        return fail(err, -EROFS, "%s is read-only; mount it writable, as a privileged container has it",
                    folder);
    return 0;
}

static bool file_lists(int folder, const char *name, char separator, const char *wanted) {
    _buf_ Buf text = {};
    read_file(folder, name, MAX_PROCESS_LIST, &text);
    Str rest = buf_str(&text), item;
    str_strip_suffix(&rest, STR("\n"));
    while (str_next(&rest, separator, &item))
        if (str_equal(item, str_from(wanted)))
            return true;
    return false;
}

static int check_controllers(const char *path, Error *err) {
    static const char *const controllers[] = {"cpu", "memory", "pids"};
    _close_ int folder = open_folder(AT_FDCWD, path);
    FOR_EACH(name, controllers)
        if (!file_lists(folder, "cgroup.controllers", ' ', *name))
            return fail(
                err, -ENODEV,
                "the cgroup controller %s is not available at %s; enable it on the host, and delegate it "
                "if this is a container",
                *name, path);

    /* Only the host's own root has no cgroup.type. A process of another pid namespace is listed as 0, and
     * enable_controllers() could not move it. */
    if (faccessat(folder, "cgroup.type", F_OK, 0) == 0 && file_lists(folder, "cgroup.procs", '\n', "0"))
        return fail(err, -EBUSY,
                    "this container shares its cgroup with processes outside it, so limits cannot be "
                    "set; give it a cgroup of its own, or run it with --cgroupns=host");
    return 0;
}

static int check_layout(const CgroupLayout *layout, Error *err) {
    for (Controller i = 0; i < count_folders(layout); i++)
        TRY(check_mount(layout->mounts[i], err));
    return layout->version == 2 ? check_controllers(layout->folders[0], err) : 0;
}

int cgroup_version(Error *err) {
    const CgroupLayout layout = cgroup_layout();
    return check_layout(&layout, err) ?: layout.version;
}

static int set_limit(const CgroupLayout *layout, const Cgroup *cgroup, Controller controller, uint64_t value,
                     Error *err) {
    static const char *const files[2][CONTROLLER_COUNT] = {
        {"pids.max", "memory.limit_in_bytes", "cpu.cfs_quota_us"}, {"pids.max", "memory.max", "cpu.max"}};
    const char *file = files[layout->version - 1][controller];
    _free_ char *text = xasprintf("%" PRIu64, value), *path = path_of(layout, controller, cgroup, file);
    int r = write_setting(AT_FDCWD, path, text);
    if (r < 0)
        return fail(err, -EIO, "cannot set %s: %s; enable the cgroup controllers cpu, memory and pids", file,
                    error_text(r));
    return 0;
}

/* Kubernetes sets memory.oom.group, with which the kernel would kill every sandbox of a container that is out
 * of memory, instead of one. */
static int move_processes_to_leaf(int folder) {
    _buf_ Buf list = {};
    write_setting(folder, "memory.oom.group", "0");
    TRY(make_folder(folder, "." CGROUP_CONTAINER_LEAF, 0755));
    TRY(read_file(folder, "cgroup.procs", MAX_PROCESS_LIST, &list));
    for (Str rest = buf_str(&list), line; str_next(&rest, '\n', &line);) {
        _free_ char *pid = str_dup(line);
        write_setting(folder, "." CGROUP_CONTAINER_LEAF "/cgroup.procs", pid); /* it may have exited since */
    }
    return 0;
}

/* Our cgroups are children of V2_PARENT, not of the root, because of systemd: on a reload it disables the
 * controllers that its own units do not need, and the kernel refuses that only while a child of the root
 * passes them on.
 *
 * A container's cgroup cannot pass controllers on while it has processes of its own. So we move those into a
 * child, as Docker does when it runs in a container. The container's limits still cover them. A process may
 * fork while we do that, hence the loop. */
static int enable_controllers(const char *path, Error *err) {
    _close_ int folder = open_folder(AT_FDCWD, path);
    int r = write_setting(folder, "cgroup.subtree_control", V2_CONTROLLERS);
    for (int round = 0; r == -EBUSY && round < MAX_MOVE_ROUNDS; round++)
        r = move_processes_to_leaf(folder) ?: write_setting(folder, "cgroup.subtree_control", V2_CONTROLLERS);
    r = r ?: make_folder(folder, "." V2_PARENT, 0755)
          ?: write_setting(folder, "." V2_PARENT "/cgroup.subtree_control", V2_CONTROLLERS);
    if (r < 0)
        return fail(
            err, -EIO,
            "cannot enable the cgroup controllers cpu, memory and pids at %s: %s; in a container, make it "
            "privileged",
            path, error_text(r));
    return 0;
}

int cgroup_create(const Cgroup *cgroup, const CgroupLimits *limits, Error *err) {
    const CgroupLayout layout = cgroup_layout();
    TRY(check_layout(&layout, err));
    if (layout.version == 2)
        TRY(enable_controllers(layout.folders[0], err));
    for (Controller i = 0; i < count_folders(&layout); i++) {
        _free_ char *path = path_of(&layout, i, cgroup, "");
        int r = make_folder(AT_FDCWD, path, 0755);
        if (r < 0)
            return fail_code(err, r, "cannot make %s", path);
    }

    /* v1 refuses a quota that is larger than an ancestor's. */
    uint64_t cpu_percent = MIN(limits->cpu_percent, cgroup_room(&layout).cpu_percent);
    TRY(set_limit(&layout, cgroup, CONTROLLER_MEMORY, limits->memory, err));
    TRY(set_limit(&layout, cgroup, CONTROLLER_PIDS, limits->tasks, err));
    return set_limit(&layout, cgroup, CONTROLLER_CPU, cpu_percent * CPU_PERIOD / 100, err);
}

/* Unlike cgroup.procs, v1's `tasks` takes no host-wide lock. */
int cgroup_join(const Cgroup *cgroup, Error *err) {
    const CgroupLayout layout = cgroup_layout();
    for (Controller i = 0; i < count_folders(&layout); i++) {
        _free_ char *path = path_of(&layout, i, cgroup, layout.version == 2 ? "cgroup.procs" : "tasks");
        int r = write_setting(AT_FDCWD, path, "0");
        if (r < 0)
            return fail_code(err, r, "cannot join %s", path);
    }
    return 0;
}

static pid_t first_member(const char *path) {
    _buf_ Buf list = {};
    Str line, rest;
    uint64_t pid;
    read_file(AT_FDCWD, path, MIB, &list);
    str_cut(buf_str(&list), '\n', &line, &rest);
    return str_to_u64(line, INT32_MAX, &pid) < 0 || pid == 0 ? -ESRCH : (pid_t)pid;
}

int cgroup_open_process(const Cgroup *cgroup) {
    const CgroupLayout layout = cgroup_layout();
    _free_ char *members = path_of(&layout, CONTROLLER_PIDS, cgroup, "cgroup.procs");
    pid_t pid = TRY(first_member(members));
    _close_ int process = pidfd_open(pid, 0);
    /* Check again, since the pid may have been reused in between. */
    return process >= 0 && first_member(members) == pid ? fd_take(&process) : -ESRCH;
}

int cgroup_kill_process(const Cgroup *cgroup) {
    _close_ int process = TRY(cgroup_open_process(cgroup));
    return pidfd_send_signal(process, SIGKILL, NULL, 0) < 0 ? negative_errno() : fd_take(&process);
}

static int remove_folders(const Cgroup *cgroup) {
    const CgroupLayout layout = cgroup_layout();
    for (Controller i = 0; i < count_folders(&layout); i++) {
        _free_ char *path = path_of(&layout, i, cgroup, "");
        if (path_exists(path) && rmdir(path) < 0 && errno != ENOENT) /* a read-only mount never says ENOENT */
            return negative_errno();
    }
    return 0;
}

int cgroup_destroy(const Cgroup *cgroup, Error *err) {
    int r;
    for (usec_t deadline = after(DESTROY_TIMEOUT);
         (r = remove_folders(cgroup)) == -EBUSY && clock_now() < deadline;) {
        _close_ int process = cgroup_kill_process(cgroup);
        if (process >= 0)
            fd_wait(process, POLLIN, deadline);
        else
            fiber_sleep(MSEC); /* the last thread is on its way out */
    }
    return r < 0 ? fail_code(err, r, "cannot remove the cgroup %s", cgroup->name) : 0;
}

bool cgroup_any_in_range(uid_t range) {
    _strv_ Strv names = {};
    const CgroupLayout layout = cgroup_layout();
    _free_ char *prefix = xasprintf("airlock-%u-", range),
                *folder = path_of(&layout, CONTROLLER_PIDS, NULL, "");
    list_folder(AT_FDCWD, folder, &names);
    for (size_t i = 0; i < names.count; i++)
        if (strncmp(names.items[i], prefix, strlen(prefix)) == 0)
            return true;
    return false;
}
