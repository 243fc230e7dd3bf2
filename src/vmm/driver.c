#include "vmm/driver.h"

#include <unistd.h>

#include "async/socket.h"
#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"

const char *const vm_file_names[] = {"image",   "disk",    "memory",  "state",   "kernel",
                                     "initrd",  "changes", "capture", "volume0", "volume1",
                                     "volume2", "volume3", "volume4", "volume5"};
static_assert(GUEST_VOLUME_DRIVES == 6, "each drive needs a name");

/* A boot and a restore each leave out the two files that only the other needs. */
size_t vm_files_given(bool has_volume_drives) {
    return (has_volume_drives ? VM_FILE_COUNT : VM_VOLUME) - 2;
}

VmFile vm_file_given(size_t index, bool cold) {
    return (VmFile)(index < (cold ? VM_CHANGES : VM_KERNEL) ? index : index + 2);
}

int vm_size_check(const VmSize *size, Error *err) {
    if (size->cpus < 1 || size->cpus > VM_MAX_CPUS)
        return fail(err, -EINVAL, "that number of CPUs is out of range; give 1 to %d", VM_MAX_CPUS);
    if (size->memory < VM_MIN_MEMORY || size->memory > VM_MAX_MEMORY || size->memory % MIB)
        return fail(err, -EINVAL, "that memory size is out of range; give 256M to 1T");
    if (size->disk < VM_MIN_DISK || size->disk > VM_MAX_DISK || size->disk % MIB)
        return fail(err, -EINVAL, "that disk size is out of range; give 64M to 4T");
    return 0;
}

/* Minor and major page faults. They are fields 10 and 12 of `stat`, and the name in brackets is field 2. */
static uint64_t count_page_faults(int process) {
    _buf_ Buf text = {};
    read_file(process, "stat", 4 * KIB, &text);
    Str rest = str_from(strrchr(buf_cstr(&text), ')')), value;
    uint64_t faults = 0;
    for (unsigned field = 2; str_next(&rest, ' ', &value); field++)
        if (field == 10 || field == 12)
            faults += str_number_after(value, STR(""));
    return faults;
}

/* The pages that a guest has changed are the VMM's anonymous memory, until the guest frees them and the
 * balloon returns them to the host. But a dirty log still lists those, so a capture writes them too, and
 * nothing lets us read the log beforehand. Each page in it cost the VMM at least one page fault, since the
 * launcher gives it no huge pages. So the number of faults bounds the log. */
uint64_t vm_changes_bound(const VmmDriver *driver, const Vm *vm) {
    _close_ int process = open_process_folder(vm->process);
    _buf_ Buf status = {};
    read_file(process, "status", 64 * KIB, &status);
    uint64_t bytes = str_number_after(buf_str(&status), STR("\nRssAnon:")) * KIB;
    if (driver->has_dirty_log)
        bytes = MAX(bytes, count_page_faults(process) * (uint64_t)sysconf(_SC_PAGESIZE));
    return MIN(bytes, vm->size.memory);
}

VmmVersion vmm_version_parse(Str text) {
    VmmVersion version = {};
    size_t length = 0;
    while (length < text.len && (is_digit(text.ptr[length]) || text.ptr[length] == '.'))
        length++;
    STR_COPY(version.text, str_head(text, length));
    version.major = (unsigned)str_number_after(str_from(version.text), STR(""));
    version.minor = (unsigned)str_number_after(str_from(version.text), STR("."));
    return version;
}

int vmm_version(const VmmDriver *driver, VmmVersion *ret, Error *err) {
    static struct stat known_program;
    static VmmVersion known;
    _free_ char *program = NULL;
    struct stat status;
    TRY(driver->locate(&program, err));
    if (stat(program, &status) < 0)
        return fail_errno(err, "cannot find %s", program);

    if (status.st_ino != known_program.st_ino || status.st_mtime != known_program.st_mtime) {
        _buf_ Buf output = {};
        TRY(subprocess_run(
            &(Subprocess){.argv = ARGV(program, "--version"), .output = &output, .timeout = MINUTE}, err));
        Str text = buf_str(&output);
        str_strip_prefix(&text, str_from(driver->version_prefix));
        known = vmm_version_parse(text);
        known_program = status;
    }
    *ret = known;
    return 0;
}

int vm_connect(const Vm *vm, const char *socket, usec_t deadline) {
    /* Nothing tells us when the VMM starts to listen, so we poll, less often as time passes. */
    for (usec_t start = clock_now();;) {
        int fd = unix_connect(vm->sockets, socket);
        if (fd != -ENOENT && fd != -ECONNREFUSED && fd != -EAGAIN)
            return fd;
        usec_t now = clock_now();
        if (now >= deadline)
            return -ETIMEDOUT;
        int r = fd_wait(vm->process, POLLIN, now + MAX((now - start) / 32, MSEC));
        if (r != -ETIMEDOUT)
            return r < 0 ? r : -ESRCH;
    }
}
