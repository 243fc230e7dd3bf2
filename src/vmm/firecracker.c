/* The Firecracker driver. Firecracker is started through its jailer, and controlled over its HTTP API on a
 * Unix socket in the jail.
 *
 * Every snapshot is a "Diff" snapshot, which writes only the pages in KVM's dirty log. After a cold boot
 * that gives a sparse file of the pages that were used. After a restore it gives the pages changed since
 * the previous capture, written into the same file. */
#include <inttypes.h>

#include "async/socket.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/json.h"
#include "http/http1_io.h"
#include "protocol/guest.h"
#include "vmm/arch.h"
#include "vmm/driver.h"
#include "vmm/guest_cpu.h"

#define API_SOCKET "api"
#define VSOCK_SOCKET "channel"
#define IN_JAIL(socket) VM_SOCKETS "/" socket

enum {
    GUEST_CID = 3,
    MAX_REPLY = 64 * KIB,
    MAX_VSOCK_ACK = 32,
};

static int locate(char **ret, Error *err) {
    if (!path_exists(HOME_FIRECRACKER "/firecracker") || !path_exists(HOME_FIRECRACKER "/jailer"))
        return fail(err, ERR_NOT_SET_UP, "Firecracker is not installed; run `sudo airlock setup`");
    *ret = xstrdup(HOME_FIRECRACKER "/firecracker");
    return 0;
}

static int command(const VmLaunch *launch, Strv *argv, Error *err) {
    _free_ char *program = NULL, *uid = xasprintf("%u", launch->uid);
    TRY(locate(&program, err));
    STRV_ADD(argv, HOME_FIRECRACKER "/jailer", "--id", launch->id, "--exec-file", program, "--uid", uid,
             "--gid", uid, "--chroot-base-dir", HOME_JAILS);
    STRV_ADD(argv, "--", "--api-sock", IN_JAIL(API_SOCKET), "--level", "Warning");
    return 0;
}

/* Sends one API request. Frees `body`, which may be NULL. */
static int call(const Vm *vm, const char *method, const char *path, json_t *body, Error *err) {
    _buf_ Buf text = {}, reply = {};
    if (body)
        json_append(&text, body);
    json_decref(body);

    usec_t deadline = after(vm->timeout);
    _conn_ Conn api = {.fd = vm_connect(vm, API_SOCKET, deadline)};
    _head_ HttpHead request = {.method = str_from(method), .target = str_from(path)}, response = {};
    http_add_field(&request, STR("Content-Type"), STR("application/json"));
    int r = api.fd < 0 ? api.fd : http_send(&api, &request, buf_str(&text), deadline);
    if (r >= 0)
        r = http_read_response(&api, request.method, &response, deadline, NULL);
    if (r < 0)
        return fail_code(err, r, "Firecracker did not answer %s", path);
    if (response.status / 100 == 2)
        return 0;

    _body_ HttpBody fault = http_body_start(&response);
    http_read_body(&api, &fault, MAX_REPLY, &reply, deadline, NULL);
    if (strstr(buf_cstr(&reply), strerror(ENOSPC)))
        return fail_code(err, -ENOSPC, "cannot write to %s", home_path());
    return fail(err, -EIO, "Firecracker refused %s: %s", path, buf_cstr(&reply));
}

static int add_drive(const Vm *vm, VmFile file, Error *err) {
    const char *name = vm_file_names[file];
    _free_ char *path = xasprintf("/drives/%s", name);
    return call(vm, "PUT", path,
                json_pack("{ss, ss, sb, sb, ss}", "drive_id", name, "path_on_host", name, "is_root_device",
                          false, "is_read_only", file == VM_IMAGE, "cache_type",
                          file == VM_IMAGE ? "Unsafe" : "Writeback"),
                err);
}

static void boot_arguments(Buf *out) {
    buf_printf(out, VM_BOOT_ARGUMENTS " airlock_channel=vsock %s", arch.firecracker_boot_arguments);
}

static int configure_machine(const Vm *vm, Error *err) {
    const GuestCpu cpu = guest_cpu_get();
    if (vm->size.memory > cpu.max_memory)
        return fail(err, -EINVAL,
                    "a guest on this processor can address only %" PRIu64 "G; give it less memory",
                    cpu.max_memory / GIB);
    TRY(call(vm, "PUT", "/machine-config",
             json_pack("{sI, sI, sb}", "vcpu_count", (json_int_t)vm->size.cpus, "mem_size_mib",
                       (json_int_t)(vm->size.memory / MIB), "track_dirty_pages", true),
             err));
    int r = cpu.template ? call(vm, "PUT", "/cpu-config", json_incref(cpu.template), err) : 0;
    return r == -EIO ? fail_context(err, r, "cpu_template in %s/" HOME_CONFIG " is not valid", home_path())
                     : r;
}

static int boot(const Vm *vm, Error *err) {
    _buf_ Buf arguments = {};
    boot_arguments(&arguments);
    TRY(configure_machine(vm, err));
    TRY(call(vm, "PUT", "/boot-source",
             json_pack("{ss, ss, ss}", "kernel_image_path", vm_file_names[VM_KERNEL], "initrd_path",
                       vm_file_names[VM_INITRD], "boot_args", buf_cstr(&arguments)),
             err));
    TRY(add_drive(vm, VM_IMAGE, err));
    TRY(add_drive(vm, VM_DISK, err));
    for (VmFile file = VM_VOLUME; file < VM_FILE_COUNT; file++)
        TRY(add_drive(vm, file, err));
    TRY(call(vm, "PUT", "/network-interfaces/eth0",
             json_pack("{ss, ss, ss}", "iface_id", "eth0", "host_dev_name", VM_TAP, "guest_mac", GUEST_MAC),
             err));
    TRY(call(vm, "PUT", "/vsock",
             json_pack("{si, ss}", "guest_cid", GUEST_CID, "uds_path", IN_JAIL(VSOCK_SOCKET)), err));
    TRY(call(vm, "PUT", "/balloon",
             json_pack("{si, sb, sb}", "amount_mib", 0, "deflate_on_oom", true, "free_page_reporting", true),
             err));
    return call(vm, "PUT", "/actions", json_pack("{ss}", "action_type", "InstanceStart"), err);
}

static int pause_guest(const Vm *vm, Error *err) {
    return call(vm, "PATCH", "/vm", json_pack("{ss}", "state", "Paused"), err);
}

static int resume_guest(const Vm *vm, Error *err) {
    return call(vm, "PATCH", "/vm", json_pack("{ss}", "state", "Resumed"), err);
}

static int write_diff(const Vm *vm, VmFile state, VmFile memory, Error *err) {
    return call(vm, "PUT", "/snapshot/create",
                json_pack("{ss, ss, ss}", "snapshot_type", "Diff", "snapshot_path", vm_file_names[state],
                          "mem_file_path", vm_file_names[memory]),
                err);
}

static int snapshot(const Vm *vm, int state, Error *err) {
    TRY(pause_guest(vm, err));
    return write_diff(vm, VM_STATE, VM_MEMORY, err);
}

static int capture(const Vm *vm, const VmProcFiles *view, int changes, Error *err) {
    return write_diff(vm, VM_CAPTURE, VM_CHANGES, err);
}

static int restore(const Vm *vm, int state, bool run, Error *err) {
    return call(vm, "PUT", "/snapshot/load",
                json_pack("{ss, s{ss, ss}, sb, sb}", "snapshot_path", vm_file_names[VM_STATE], "mem_backend",
                          "backend_type", "File", "backend_path", vm_file_names[VM_MEMORY],
                          "track_dirty_pages", true, "resume_vm", run),
                err);
}

/* Consumes `change`. */
static int patch_drive(const Vm *vm, VmFile file, json_t *change, Error *err) {
    _free_ char *path = xasprintf("/drives/%s", vm_file_names[file]);
    json_object_set_new(change, "drive_id", json_string(vm_file_names[file]));
    return call(vm, "PATCH", path, change, err);
}

static int limit_drive(const Vm *vm, VmFile file, uint64_t rate, Error *err) {
    return patch_drive(vm, file,
                       json_pack("{s{s{sI, si}}}", "rate_limiter", "bandwidth", "size", (json_int_t)rate,
                                 "refill_time", 1000),
                       err);
}

static int limit_disk(const Vm *vm, uint64_t rate, Error *err) {
    return limit_drive(vm, VM_DISK, rate, err);
}

static int limit_volume(const Vm *vm, unsigned drive, uint64_t rate, Error *err) {
    return limit_drive(vm, VM_VOLUME + drive, rate, err);
}

/* Given a path, even the same one, Firecracker opens the file again and measures it. */
static int resize_volume(const Vm *vm, unsigned drive, uint64_t size, Error *err) {
    VmFile file = VM_VOLUME + drive;
    return patch_drive(vm, file, json_pack("{ss}", "path_on_host", vm_file_names[file]), err);
}

static int ping(const Vm *vm, Error *err) {
    return call(vm, "GET", "/", NULL, err);
}

/* Reads Firecracker's "OK" line one byte at a time, since whatever follows it comes from the guest. */
static int read_vsock_ack(int fd, usec_t deadline) {
    char line[MAX_VSOCK_ACK];
    for (size_t length = 0; length < sizeof(line); length++) {
        while (recv(fd, &line[length], 1, 0) != 1) {
            TRY(fd_wait(fd, POLLIN, deadline));
            if (recv(fd, &line[length], 1, MSG_PEEK) != 1)
                return -ECONNREFUSED;
        }
        if (line[length] == '\n')
            return str_equal(str_head((Str){line, length}, 3), STR("OK ")) ? 0 : -EPROTO;
    }
    return -EPROTO;
}

static int connect_to_guest(const Vm *vm, usec_t deadline) {
    _close_ int fd = TRY(vm_connect(vm, VSOCK_SOCKET, deadline));
    _free_ char *request = xasprintf("CONNECT %d\n", GUEST_VSOCK_PORT);
    TRY(unix_send(fd, str_from(request), NULL, 0, deadline));
    TRY(read_vsock_ack(fd, deadline));
    return fd_take(&fd);
}

const VmmDriver firecracker_driver = {
    .name = "firecracker",
    .isolation = "hardware virtualisation (KVM)",
    .version_prefix = "Firecracker v",
    .locate = locate,
    .uses_kvm = true,
    .boot_arguments = boot_arguments,
    .has_jailer = true,
    .command = command,
    .boot = boot,
    .snapshot = snapshot,
    .restore = restore,
    .pause = pause_guest,
    .resume = resume_guest,
    .has_dirty_log = true,
    .capture = capture,
    .limit_disk = limit_disk,
    .resize_volume = resize_volume,
    .limit_volume = limit_volume,
    .ignores_bad_requests = true,
    .drops_connections = true,
    .ping = ping,
    .connect = connect_to_guest,
};
