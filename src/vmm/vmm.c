#include "base/socket.h"
#include "vmm/driver.h"
#include "vmm/kvm.h"

const char *const vm_file_names[] = {"image", "disk", "memory", "state", "kernel", "initrd"};
const VmmDriver *const vmm_drivers[] = {&firecracker_driver, &qemu_driver, NULL};

int vm_size_check(const VmSize *size, Error *err) {
    if (size->cpus < 1 || size->cpus > VM_MAX_CPUS)
        return fail(err, -EINVAL, "that number of CPUs is out of range; give 1 to %d", VM_MAX_CPUS);
    if (size->memory < VM_MIN_MEMORY || size->memory > VM_MAX_MEMORY || size->memory % MIB)
        return fail(err, -EINVAL, "that memory size is out of range; give 256M to 1T");
    if (size->disk < VM_MIN_DISK || size->disk > VM_MAX_DISK || size->disk % MIB)
        return fail(err, -EINVAL, "that disk size is out of range; give 64M to 4T");
    return 0;
}

const VmmDriver *vmm_find(const char *name) {
    const VmmDriver *const *driver = vmm_drivers;
    while (*driver && !streq((*driver)->name, name))
        driver++;
    return *driver;
}

int vmm_choose(const char *setting, const VmmDriver **ret, Error *note) {
    const VmmDriver *wanted = vmm_find(setting);
    Error why;
    if (wanted == &qemu_driver) {
        *ret = wanted;
        return fail(note, 0, "config.yaml asks for it");
    }
    bool has_kvm = kvm_check(&why) == 0;
    if (!has_kvm && wanted)
        return fail(note, -ENODEV,
                    "config.yaml asks for Firecracker, but %s; use a host with KVM, or write `vmm: auto`",
                    why.message);
    *ret = has_kvm ? &firecracker_driver : &qemu_driver;
    return fail(note, 0, "%s", has_kvm ? "KVM works" : why.message);
}

int vm_connect(const Vm *vm, const char *socket, usec_t deadline) {
    /* Nothing tells us when it starts to listen, so the pause grows with the time that has passed. */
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
