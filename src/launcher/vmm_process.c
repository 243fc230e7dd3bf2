#include "launcher/vmm_process.h"

#include <sched.h>
#include <seccomp.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/signals.h"
#include "launcher/confine.h"
#include "launcher/network.h"
#include "vmm/private_pages.h"

#define PRELOAD "/preload.so" /* in the jail */

/* Allowed on top of the guest's share, for the VMM's own memory and its device threads. */
#define VMM_MEMORY (512 * MIB)
enum {
    VMM_TASKS = 256,
    VMM_CPU_PERCENT = 25,
};

/* A dynamically linked VMM needs /usr, and gets nothing else of the host. */
static int enter_root(const Jail *jail, Error *err) {
    const unsigned long read_only = MS_BIND | MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV;
    if (mount(jail->root, jail->root, NULL, MS_BIND | MS_REC, NULL) < 0 || chdir(jail->root) < 0)
        return fail_errno(err, "cannot mount the jail's root");
    if (mkdir("usr", 0755) < 0 || symlink("usr/lib", "lib") < 0 || symlink("usr/lib64", "lib64") < 0 ||
        mount("/usr", "usr", NULL, MS_BIND, NULL) < 0 || mount(NULL, "usr", NULL, read_only, NULL) < 0)
        return fail_errno(err, "cannot mount /usr in the jail");
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return fail_errno(err, "cannot enter the jail");
    return 0;
}

static int add_rules(scmp_filter_ctx filter, bool cold) {
    /* Only Unix sockets: the VMM could pass a lingering TCP socket to the server, which would block when
     * it closed it. */
    TRY(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EAFNOSUPPORT), SCMP_SYS(socket), 1,
                         SCMP_A0(SCMP_CMP_NE, AF_UNIX)));

    /* QEMU before 8.2 opens its memory file for writing even to map it privately, and a sandbox must never
     * be able to write to its template. That is QEMU's only open() with O_RDWR as the sole flag, so the
     * filter makes it return 0. Descriptor 0 is the same file, opened read-only. */
    if (cold)
        return seccomp_load(filter);
    TRY(seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(openat), 1, SCMP_A2_32(SCMP_CMP_EQ, O_RDWR)));

    /* Descriptor 0 is also QEMU's stdin, and the file's content must not become input to the guest's
     * console. */
    TRY(seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(read), 1,
                         SCMP_A0_32(SCMP_CMP_EQ, STDIN_FILENO)));
    TRY(seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(readv), 1,
                         SCMP_A0_32(SCMP_CMP_EQ, STDIN_FILENO)));

    /* QEMU releases a page that the guest has freed only after punching a hole in that file, so pretend
     * that this worked. */
    TRY(seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(fallocate), 1,
                         SCMP_A0_32(SCMP_CMP_EQ, STDIN_FILENO)));
    return seccomp_load(filter);
}

static int enter_jail(const Jail *jail, const VmLaunch *launch, Error *err) {
    TRY(enter_root(jail, err));
    _close_ int memory = open_at(AT_FDCWD, vm_file_names[VM_MEMORY], O_RDONLY, 0);
    if (!launch->cold && dup2(memory, STDIN_FILENO) < 0)
        return fail_errno(err, "cannot open the snapshot's memory");
    const Str preload = {qemu_preload, (size_t)(qemu_preload_end - qemu_preload)};
    if (!launch->cold && write_file(AT_FDCWD, PRELOAD, preload, 0555) < 0)
        return fail_errno(err, "cannot write to the jail");

    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int r = filter ? add_rules(filter, launch->cold) : -ENOMEM;
    seccomp_release(filter);
    return r < 0 ? fail_code(err, r, "cannot apply the system call filter") : confine_as(jail->vmm_uid, err);
}

static int exec_vmm(const Jail *jail, const VmmDriver *driver, const VmLaunch *launch, const Strv *argv,
                    Error *err) {
    rlim_t largest_file = MAX(MAX(launch->size.disk, launch->size.memory), launch->largest_volume);
    signals_reset();
    setsid();
    TRY(cgroup_join(&jail->vmm_cgroup, err));

    /* If a pod runs out of memory, the kernel is to kill one guest, not the launcher and with it all. */
    if (path_exists(HOME_OWN_CGROUP))
        write_setting(AT_FDCWD, "/proc/self/oom_score_adj", "1000");
    if (unshare(CLONE_NEWIPC | CLONE_NEWUTS) < 0 || setrlimit(RLIMIT_CORE, &(struct rlimit){}) < 0 ||
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){largest_file, largest_file}) < 0)
        return fail_errno(err, "cannot confine the VMM");

    /* vm_changes_bound() counts one page for each page fault. KVM does not map huge pages while it keeps a
     * dirty log, so they would only waste memory. */
    if (driver->has_dirty_log && prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) < 0)
        return fail_errno(err, "cannot turn off huge pages for the VMM");
    if (!driver->has_jailer)
        TRY(enter_jail(jail, launch, err));
    umask(007);
    bool preloads = !driver->has_jailer && !launch->cold;
    execve(argv->items[0], argv->items, (char *[]){preloads ? "LD_PRELOAD=" PRELOAD : NULL, NULL});
    return fail_errno(err, "cannot run %s", argv->items[0]);
}

static int add_files(const Jail *jail, const VmLaunch *launch, const int *files, Error *err) {
    JailFile given[VM_FILE_COUNT];
    size_t count = 0;
    for (size_t i = 0; i < vm_files_given(launch->has_volume_drives); i++) {
        VmFile file = vm_file_given(i, launch->cold);
        bool writable = file == VM_DISK || file == VM_CHANGES || file == VM_CAPTURE || file >= VM_VOLUME ||
                        (launch->cold && (file == VM_MEMORY || file == VM_STATE));
        given[count++] = (JailFile){file, files[i], writable};
    }
    return jail_mount_files(jail, given, count, err);
}

int launch_from_request(const Message *request, const VmmDriver **driver, VmLaunch *launch, Error *err) {
    json_int_t cpus, memory, disk, volume = 0;
    int cold, has_drives = false;
    TRY(json_extract(request->body, err, "{sI, sI, sI, sb, s?b, s?I}", "cpus", &cpus, "memory", &memory,
                     "disk", &disk, "cold", &cold, "volume_drives", &has_drives, "largest_volume", &volume));
    *launch = (VmLaunch){.size = {(uint64_t)cpus, (uint64_t)memory, (uint64_t)disk},
                         .cold = cold,
                         .has_volume_drives = has_drives,
                         .largest_volume = MIN((uint64_t)volume, VM_MAX_DISK)};
    TRY(vm_size_check(&launch->size, err));
    *driver = vmm_find(json_text(request->body, "vmm"));
    if (!*driver || request->n_fds != vm_files_given(has_drives))
        return fail(err, -EINVAL, "the request names no VMM, or lacks its files");
    return 0;
}

int vmm_process_start(const Jail *jail, const VmmDriver *driver, const VmLaunch *launch, const int *files,
                      int console, Error *err) {
    const CgroupLimits limits = {
        .memory = launch->size.memory + launch->size.memory / 64 + VMM_MEMORY,
        .tasks = VMM_TASKS,
        .cpu_percent = launch->size.cpus * 100 + VMM_CPU_PERCENT,
    };
    _strv_ Strv argv = {};
    TRY(driver->command(launch, &argv, err));
    TRY(add_files(jail, launch, files, err));
    TRY(cgroup_create(&jail->vmm_cgroup, &limits, err));

    _close_ int tap = TRY(network_create(jail->vmm_uid, err));
    if (driver->has_jailer)
        fd_close(&tap); /* it opens the TAP by name */

    pid_t pid = unshare(CLONE_NEWPID) < 0 ? -1 : fork();
    if (pid == 0) {
        Error why = {"cannot arrange the VMM's descriptors"};
        const int fds[] = {-1, console, console, [VM_FD_TAP] = tap, [VM_FD_WRITE_TRACKER] = -1};
        if (fd_arrange(fds, COUNT(fds)) == 0)
            exec_vmm(jail, driver, launch, &argv, &why);
        dprintf(STDERR_FILENO, "%s\n", why.message);
        _exit(1);
    }
    int process = pid < 0 ? -1 : pidfd_open(pid, 0);
    return process < 0 ? fail_errno(err, "cannot start the VMM") : process;
}
