/* QEMU under software emulation, for hosts where KVM does not work.
 *
 * A template boots with its memory in a shared file, and its snapshot is a migration that leaves shared
 * memory out. A clone maps the same file privately and takes in that migration. What a clone has
 * changed since is then what its mapping no longer shares with the file. */
#include <inttypes.h>
#include <unistd.h>

#include "async/subprocess.h"
#include "base/alloc.h"
#include "protocol/guest.h"
#include "vmm/arch.h"
#include "vmm/driver.h"
#include "vmm/private_pages.h"
#include "vmm/qmp.h"

#define CHANNEL_SOCKET "channel"
#define LISTENER(id) "socket,id=" id ",path=" VM_SOCKETS "/" id ",server=on,wait=off"

static int locate(char **ret, Error *err) {
    *ret = program_find(arch.qemu_program);
    return *ret ? 0
                : fail(err, ERR_NOT_SET_UP, "QEMU is not installed; run `sudo apt-get install %s`",
                       arch.qemu_package);
}

static bool is_at_least(unsigned major, unsigned minor) {
    VmmVersion version;
    return vmm_version(&qemu_driver, &version, NULL) == 0 &&
           (version.major > major || (version.major == major && version.minor >= minor));
}

/* Before 8.1, a guest whose CPUs are emulated in parallel crashes when its kernel patches itself. */
static bool has_safe_threads(void) {
    return is_at_least(8, 1);
}

/* The guest's own calibration of the TSC, which ticks with the host's, can hang on a busy host. */
static void add_clock_rate(Buf *arguments) {
#if defined(__x86_64__)
    usec_t start = clock_now();
    uint64_t ticks = __builtin_ia32_rdtsc();
    usleep(100 * MSEC);
    ticks = __builtin_ia32_rdtsc() - ticks;
    buf_printf(arguments, " tsc_early_khz=%" PRIu64, ticks * MSEC / (clock_now() - start));
#endif
}

/* Before 8.0, `cmpxchg16b` leaves an earlier operand in the flags. The kernel's allocator uses it all the
 * time, and an interrupt that follows it can be a double fault. Programs keep it, as x86-64-v2 demands. */
static void avoid_faulty_instructions(Buf *arguments) {
#if defined(__x86_64__)
    if (!is_at_least(8, 0))
        buf_printf(arguments, " clearcpuid=cx16");
#endif
}

static void add_boot(Strv *argv) {
    _buf_ Buf arguments = {};
    buf_printf(&arguments, VM_BOOT_ARGUMENTS " mitigations=off airlock_channel=serial %s",
               arch.qemu_boot_arguments);
    add_clock_rate(&arguments);
    avoid_faulty_instructions(&arguments);
    STRV_ADD(argv, "-kernel", vm_file_names[VM_KERNEL], "-initrd", vm_file_names[VM_INITRD], "-append",
             buf_cstr(&arguments));
}

static void add_drive(Strv *argv, VmFile file) {
    const char *name = vm_file_names[file];
    STRV_ADD(argv, "-drive");
    strv_addf(argv, "id=%s,file=%s,if=none,format=raw,file.locking=off,werror=enospc,readonly=%s", name, name,
              file == VM_IMAGE ? "on" : "off");
    STRV_ADD(argv, "-device");
    strv_addf(argv, "virtio-blk-device,id=%s-device,drive=%s", name, name);
}

static void add_devices(Strv *argv) {
    add_drive(argv, VM_IMAGE);
    add_drive(argv, VM_DISK);
    STRV_ADD(argv, "-device", "virtio-net-device,netdev=tap,mac=" GUEST_MAC, "-netdev");
    strv_addf(argv, "tap,id=tap,fd=%d", VM_FD_TAP);
    STRV_ADD(argv, "-chardev", LISTENER(CHANNEL_SOCKET), "-device", "virtio-serial-device,max_ports=2",
             "-device", "virtserialport,chardev=" CHANNEL_SOCKET);
    STRV_ADD(argv, "-device", "virtio-balloon-device,free-page-reporting=on");
    STRV_ADD(argv, "-chardev", LISTENER(QMP_SOCKET), "-mon", "chardev=" QMP_SOCKET ",mode=control");
}

static int command(const VmLaunch *launch, Strv *argv, Error *err) {
    _free_ char *program = NULL;
    TRY(locate(&program, err));
    STRV_ADD(argv, program, "-name", launch->id, "-nodefaults", "-no-user-config", "-no-reboot", "-display",
             "none");
    STRV_ADD(argv, "-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny");
    STRV_ADD(argv, "-global", "virtio-mmio.force-legacy=off", "-global", "migration.store-global-state=off");
    STRV_ADD(argv, "-global", "migration.send-configuration=off"); /* a capture has none */

    STRV_ADD(argv, "-cpu", arch.qemu_cpu, "-accel");
    strv_addf(argv, "tcg,tb-size=256,thread=%s",
              launch->size.cpus == 1 || has_safe_threads() ? "multi" : "single");
    STRV_ADD(argv, "-smp");
    strv_addf(argv, "%" PRIu64, launch->size.cpus);
    STRV_ADD(argv, "-machine");
    strv_addf(argv, "%s,memory-backend=ram,dump-guest-core=off,mem-merge=off,suppress-vmdesc=on",
              arch.qemu_machine);
    STRV_ADD(argv, "-object");
    strv_addf(argv, "memory-backend-file,id=ram,mem-path=%s,size=%" PRIu64 ",share=%s",
              vm_file_names[VM_MEMORY], launch->size.memory, launch->cold ? "on" : "off");

    add_devices(argv);
    STRV_ADD(argv, "-serial", "stdio");
    if (launch->cold)
        add_boot(argv);
    else
        STRV_ADD(argv, "-incoming", "defer");
    return 0;
}

/* When a write finds the host's disk full, QEMU stops the guest, and tries it again on "cont". */
static int ping(const Vm *vm, Error *err) {
    _qmp_ Qmp qmp;
    TRY(qmp_open(vm, &qmp, err));
    TRY(qmp_call(&qmp, "query-status", NULL, -1, err));
    return streq(qmp.status, "io-error") ? fail_code(err, -ENOSPC, "QEMU has stopped its guest") : 0;
}

static int migrate(Qmp *qmp, const char *direction, int state, Error *err) {
    TRY(qmp_call(qmp, "migrate-set-capabilities",
                 json_pack("{s[{ss, sb}, {ss, sb}]}", "capabilities", "capability", "x-ignore-shared",
                           "state", true, "capability", "events", "state", true),
                 -1, err));
    TRY(qmp_call(qmp, "getfd", json_pack("{ss}", "fdname", "state"), state, err));
    TRY(qmp_call(qmp, direction, json_pack("{ss}", "uri", "fd:state"), -1, err));
    return qmp_await_migration(qmp, err);
}

static int snapshot(const Vm *vm, int state, Error *err) {
    _qmp_ Qmp qmp;
    TRY(qmp_open(vm, &qmp, err));
    TRY(qmp_call(&qmp, "stop", NULL, -1, err));
    return migrate(&qmp, "migrate", state, err);
}

static int restore(const Vm *vm, int state, bool run, Error *err) {
    _qmp_ Qmp qmp;
    TRY(qmp_open(vm, &qmp, err));
    if (!run)
        TRY(qmp_call(&qmp, "stop", NULL, -1, err));
    return migrate(&qmp, "migrate-incoming", state, err);
}

/* Consumes `arguments`. */
static int call(const Vm *vm, const char *name, json_t *arguments, Error *err) {
    json_auto_t *owned = arguments;
    _qmp_ Qmp qmp;
    TRY(qmp_open(vm, &qmp, err));
    return qmp_call(&qmp, name, TAKE(owned), -1, err);
}

static int pause_guest(const Vm *vm, Error *err) {
    return call(vm, "stop", NULL, err);
}

static int resume_guest(const Vm *vm, Error *err) {
    return call(vm, "cont", NULL, err);
}

/* Despite its name, this command needs no Xen. It is the one way to save the devices alone. */
static int capture(const Vm *vm, const VmProcFiles *view, int changes, Error *err) {
    TRY(call(vm, "xen-save-devices-state",
             json_pack("{ss, sb}", "filename", vm_file_names[VM_CAPTURE], "live", false), err));
    return private_pages_copy(view, vm->size.memory, changes, err);
}

static int limit_disk(const Vm *vm, uint64_t rate, Error *err) {
    return call(vm, "block_set_io_throttle",
                json_pack("{ss, sI, si, si, si, si, si}", "device", vm_file_names[VM_DISK], "bps",
                          (json_int_t)rate, "bps_rd", 0, "bps_wr", 0, "iops", 0, "iops_rd", 0, "iops_wr", 0),
                err);
}

static int connect_to_agent(const Vm *vm, usec_t deadline) {
    return vm_connect(vm, CHANNEL_SOCKET, deadline);
}

const VmmDriver qemu_driver = {
    .name = "qemu",
    .isolation = "software emulation, which QEMU does not treat as a security boundary",
    .version_prefix = "QEMU emulator version ",
    .locate = locate,
    .command = command,
    .boot = ping, /* it boots by itself */
    .snapshot = snapshot,
    .restore = restore,
    .pause = pause_guest,
    .resume = resume_guest,
    .capture = capture,
    .limit_disk = limit_disk,
    .ping = ping,
    .connect = connect_to_agent,
};
