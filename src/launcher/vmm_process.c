#include "launcher/vmm_process.h"

#include <sched.h>
#include <seccomp.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "base/signals.h"
#include "launcher/confine.h"
#include "launcher/network.h"

/* Beyond what the guest was given: the VMM's own memory, and its threads for devices. */
#define VMM_MEMORY (512 * MIB)
enum {
    VMM_TASKS = 256,
    VMM_CPU_PERCENT = 25,
};

/* A dynamically linked VMM needs /usr, and gets nothing else of the host. */
static int enter_root(const Jail *jail, Error *err) {
    const unsigned long read_only = MS_BIND | MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV;
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount(jail->root, jail->root, NULL, MS_BIND, NULL) < 0 || chdir(jail->root) < 0)
        return fail_errno(err, "cannot make a mount namespace");
    if (mkdir("usr", 0755) < 0 || symlink("usr/lib", "lib") < 0 || symlink("usr/lib64", "lib64") < 0 ||
        mount("/usr", "usr", NULL, MS_BIND, NULL) < 0 || mount(NULL, "usr", NULL, read_only, NULL) < 0)
        return fail_errno(err, "cannot furnish the jail");
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return fail_errno(err, "cannot enter the jail");
    return 0;
}

static int add_rules(scmp_filter_ctx filter, bool cold) {
    /* It can pass descriptors to the server, which closing a lingering TCP socket would stall. */
    TRY(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EAFNOSUPPORT), SCMP_SYS(socket), 1,
                         SCMP_A0(SCMP_CMP_NE, AF_UNIX)));

    /* QEMU before 8.2 opens even a privately mapped memory file for writing, and a clone must never be able
     * to write to its template. That is its only open() with no flag but O_RDWR, so we answer it with
     * "errno 0": descriptor 0, which is the same file opened read-only. */
    if (cold)
        return seccomp_load(filter);
    TRY(seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(openat), 1, SCMP_A2_32(SCMP_CMP_EQ, O_RDWR)));

    /* That is its stdin too, which must not be typed into its console. */
    TRY(seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(read), 1,
                         SCMP_A0_32(SCMP_CMP_EQ, STDIN_FILENO)));
    TRY(seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(readv), 1,
                         SCMP_A0_32(SCMP_CMP_EQ, STDIN_FILENO)));

    /* It gives back a page that the guest has freed only once it believes it has punched it out of that file.
     */
    TRY(seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(fallocate), 1,
                         SCMP_A0_32(SCMP_CMP_EQ, STDIN_FILENO)));
    return seccomp_load(filter);
}

static int jail_self(const Jail *jail, const VmLaunch *launch, Error *err) {
    TRY(enter_root(jail, err));
    _close_ int memory = open_at(AT_FDCWD, vm_file_names[VM_MEMORY], O_RDONLY, 0);
    if (!launch->cold && dup2(memory, STDIN_FILENO) < 0)
        return fail_errno(err, "cannot open the snapshot's memory");

    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int r = filter ? add_rules(filter, launch->cold) : -ENOMEM;
    seccomp_release(filter);
    return r < 0 ? fail_code(err, r, "cannot apply the system call filter") : confine_as(jail->vmm_uid, err);
}

static int become(const Jail *jail, const VmmDriver *driver, const VmLaunch *launch, const Strv *argv,
                  Error *err) {
    rlim_t largest_file = MAX(launch->size.disk, launch->size.memory);
    signals_reset();
    setsid();
    TRY(cgroup_join(&jail->vmm_cgroup, err));
    if (unshare(CLONE_NEWIPC | CLONE_NEWUTS) < 0 || setrlimit(RLIMIT_CORE, &(struct rlimit){}) < 0 ||
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){largest_file, largest_file}) < 0)
        return fail_errno(err, "cannot confine the VMM");
    if (!driver->has_jailer)
        TRY(jail_self(jail, launch, err));
    umask(007);
    execve(argv->items[0], argv->items, (char *[]){NULL});
    return fail_errno(err, "cannot run %s", argv->items[0]);
}

static int add_files(const Jail *jail, const VmLaunch *launch, const int *files, Error *err) {
    for (size_t i = 0; i < VM_FILES_GIVEN; i++) {
        VmFile file = vm_file_given(i, launch->cold);
        bool writable = file == VM_DISK || file == VM_CHANGES || file == VM_CAPTURE ||
                        (launch->cold && (file == VM_MEMORY || file == VM_STATE));
        TRY(jail_add_file(jail, file, files[i], writable, err));
    }
    return 0;
}

int launch_from_request(const Message *request, const VmmDriver **driver, VmLaunch *launch, Error *err) {
    json_int_t cpus, memory, disk;
    int cold;
    TRY(json_extract(request->body, err, "{sI, sI, sI, sb}", "cpus", &cpus, "memory", &memory, "disk", &disk,
                     "cold", &cold));
    *launch = (VmLaunch){.size = {(uint64_t)cpus, (uint64_t)memory, (uint64_t)disk}, .cold = cold};
    TRY(vm_size_check(&launch->size, err));
    *driver = vmm_find(json_text(request->body, "vmm"));
    if (!*driver || request->n_fds != VM_FILES_GIVEN)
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
        const int fds[] = {-1, console, console, [VM_FD_TAP] = tap};
        if (fd_arrange(fds, COUNT(fds)) == 0)
            become(jail, driver, launch, &argv, &why);
        dprintf(STDERR_FILENO, "%s\n", why.message);
        _exit(1);
    }
    int process = pid < 0 ? -1 : pidfd_open(pid, 0);
    return process < 0 ? fail_errno(err, "cannot start the VMM") : process;
}
