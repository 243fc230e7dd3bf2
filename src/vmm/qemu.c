/* The QEMU driver: software emulation, for hosts where KVM does not work.
 *
 * A template boots with its memory in a shared file mapping. Its snapshot is that file, plus a migration
 * stream that leaves shared memory out. A sandbox maps the same file privately and loads the stream. The
 * pages that it changes become private copies, which a capture finds through /proc; see private_pages.h. */
#include <inttypes.h>
#include <unistd.h>

#include "async/socket.h"
#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "protocol/guest.h"
#include "vmm/arch.h"
#include "vmm/driver.h"
#include "vmm/private_pages.h"
#include "vmm/qmp.h"

#define MAX_STATE (64 * MIB)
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

/* The guest's TSC runs at the host's rate. We measure that for it, because its own calibration can hang on
 * a busy host. */
static void add_clock_rate(Buf *arguments) {
#if defined(__x86_64__)
    usec_t start = clock_now();
    uint64_t ticks = __builtin_ia32_rdtsc();
    usleep(100 * MSEC);
    ticks = __builtin_ia32_rdtsc() - ticks;
    buf_printf(arguments, " tsc_early_khz=%" PRIu64, ticks * MSEC / (clock_now() - start));
#endif
}

/* Before 8.0, QEMU's `cmpxchg16b` corrupts the flags, and an interrupt right after it can cause a double
 * fault. The kernel's allocator uses it constantly, so we tell the kernel not to. Programs can still use
 * it, as x86-64-v2 requires. */
static void avoid_faulty_instructions(Buf *arguments) {
#if defined(__x86_64__)
    if (!is_at_least(8, 0))
        buf_printf(arguments, " clearcpuid=cx16");
#endif
}

static void boot_arguments(Buf *out) {
    buf_printf(out, VM_BOOT_ARGUMENTS " mitigations=off airlock_channel=serial %s", arch.qemu_boot_arguments);
    avoid_faulty_instructions(out);
}

static void add_boot(Strv *argv) {
    _buf_ Buf arguments = {};
    boot_arguments(&arguments);
    add_clock_rate(&arguments);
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
    STRV_ADD(argv, "-global",
             "migration.send-configuration=off"); /* the state that capture() writes has no such section */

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

    /* Last, so that the other devices have the same addresses in a guest without these. */
    for (VmFile file = VM_VOLUME; launch->has_volume_drives && file < VM_FILE_COUNT; file++)
        add_drive(argv, file);
    STRV_ADD(argv, "-serial", "stdio");
    if (launch->cold)
        add_boot(argv);
    else
        STRV_ADD(argv, "-incoming", "defer");
    return 0;
}

/* When a write finds the host's disk full, QEMU pauses the guest, and retries the write on "cont". */
static int ping(const Vm *vm, Error *err) {
    _qmp_ Qmp qmp;
    TRY(qmp_open(vm, &qmp, err));
    TRY(qmp_call(&qmp, "query-status", NULL, -1, err));
    return streq(qmp.status, "io-error") ? fail_code(err, -ENOSPC, "QEMU has stopped its guest") : 0;
}

/* Starts a migration, and returns our end of the socket that carries it. A socket is the one transport that
 * every supported QEMU accepts: `file:` came with 8.2, and since 11.0 `fd:` refuses a regular file. */
static int start_migration(Qmp *qmp, const char *command, Error *err) {
    _close_pair_ int ends[2] = {-1, -1};
    int r = unix_pair(ends);
    if (r < 0)
        return fail_code(err, r, "cannot make a socket for the guest's state");
    TRY(qmp_call(qmp, "migrate-set-capabilities",
                 json_pack("{s[{ss, sb}, {ss, sb}]}", "capabilities", "capability", "x-ignore-shared",
                           "state", true, "capability", "events", "state", true),
                 -1, err));
    TRY(qmp_call(qmp, "getfd", json_pack("{ss}", "fdname", "state"), ends[1], err));
    TRY(qmp_call(qmp, command, json_pack("{ss}", "uri", "fd:state"), -1, err));
    return fd_take(&ends[0]);
}

typedef struct {
    int file;
    Buf *bytes;
} StateFile;

static int write_state_file(void *argument) {
    const StateFile *state = argument;
    return write_all_at(state->file, buf_str(state->bytes), 0);
}

static int read_state_file(void *argument) {
    const StateFile *state = argument;
    struct stat status;
    if (fstat(state->file, &status) < 0)
        return negative_errno();
    size_t size = (size_t)status.st_size;
    TRY(size > MAX_STATE ? -EFBIG : read_all_at(state->file, buf_reserve(state->bytes, size), size, 0));
    buf_commit(state->bytes, size);
    return 0;
}

static int snapshot(const Vm *vm, int state, Error *err) {
    _qmp_ Qmp qmp;
    TRY(qmp_open(vm, &qmp, err));
    TRY(qmp_call(&qmp, "stop", NULL, -1, err));
    _conn_ Conn stream = {.fd = TRY(start_migration(&qmp, "migrate", err))};
    for (int n; (n = conn_fill(&stream, qmp.deadline)) != 0;)
        if (n < 0 || buf_len(&stream.in) > MAX_STATE)
            return fail_code(err, n < 0 ? n : -EFBIG, "QEMU did not send the guest's state");
    TRY(qmp_await_migration(&qmp, err));
    int r = fiber_offload(write_state_file, &(StateFile){state, &stream.in});
    return r < 0 ? fail_code(err, r, "cannot write to %s", home_path()) : 0;
}

static int restore(const Vm *vm, int state, bool run, Error *err) {
    _buf_ Buf bytes = {};
    int r = fiber_offload(read_state_file, &(StateFile){state, &bytes});
    if (r < 0)
        return fail_code(err, r, "cannot read the guest's state");

    _qmp_ Qmp qmp;
    TRY(qmp_open(vm, &qmp, err));
    if (!run)
        TRY(qmp_call(&qmp, "stop", NULL, -1, err));
    _close_ int stream = TRY(start_migration(&qmp, "migrate-incoming", err));

    /* QEMU closes its end if it rejects the state, or once it has read all that it needs. Its event says
     * which. */
    r = unix_send(stream, buf_str(&bytes), NULL, 0, qmp.deadline);
    if (r < 0 && r != -EPIPE && r != -ECONNRESET)
        return fail_code(err, r, "QEMU did not accept the guest's state");
    shutdown(stream, SHUT_WR);
    TRY(qmp_await_migration(&qmp, err));

    /* From version 10, the drives of a paused guest stay inactive, and so cannot be resized. Earlier versions
     * lack both that and this command. */
    if (!run)
        qmp_call(&qmp, "blockdev-set-active", json_pack("{sb}", "active", true), -1, NULL);
    return 0;
}

/* Runs one command on a connection of its own. Frees `arguments`, which may be NULL. */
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

static int limit_drive(const Vm *vm, VmFile file, uint64_t rate, Error *err) {
    return call(vm, "block_set_io_throttle",
                json_pack("{ss, sI, si, si, si, si, si}", "device", vm_file_names[file], "bps",
                          (json_int_t)rate, "bps_rd", 0, "bps_wr", 0, "iops", 0, "iops_rd", 0, "iops_wr", 0),
                err);
}

static int limit_disk(const Vm *vm, uint64_t rate, Error *err) {
    return limit_drive(vm, VM_DISK, rate, err);
}

static int limit_volume(const Vm *vm, unsigned drive, uint64_t rate, Error *err) {
    return limit_drive(vm, VM_VOLUME + drive, rate, err);
}

static int resize_volume(const Vm *vm, unsigned drive, uint64_t size, Error *err) {
    return call(vm, "block_resize",
                json_pack("{ss, sI}", "device", vm_file_names[VM_VOLUME + drive], "size", (json_int_t)size),
                err);
}

static int connect_to_guest(const Vm *vm, usec_t deadline) {
    return vm_connect(vm, CHANNEL_SOCKET, deadline);
}

const VmmDriver qemu_driver = {
    .name = "qemu",
    .isolation = "software emulation, which QEMU does not treat as a security boundary",
    .version_prefix = "QEMU emulator version ",
    .locate = locate,
    .boot_arguments = boot_arguments,
    .command = command,
    .boot = ping, /* it boots by itself */
    .snapshot = snapshot,
    .restore = restore,
    .pause = pause_guest,
    .resume = resume_guest,
    .capture = capture,
    .limit_disk = limit_disk,
    .resize_volume = resize_volume,
    .limit_volume = limit_volume,
    .ignores_bad_requests = true,
    .ping = ping,
    .connect = connect_to_guest,
};
