#include "vmm/vmm.h"

#include "base/fs.h"
#include "base/home.h"
#include "vmm/kvm.h"

const VmmDriver *const vmm_drivers[] = {&firecracker_driver, &qemu_driver, NULL};

const VmmDriver *vmm_find(const char *name) {
    const VmmDriver *const *driver = vmm_drivers;
    while (*driver && !streq((*driver)->name, name))
        driver++;
    return *driver;
}

int vmm_choose(const char *setting, bool is_beyond_loopback, const VmmDriver **ret, Error *note) {
    const VmmDriver *wanted = vmm_find(setting);
    Error why;
    if (wanted == &qemu_driver) {
        *ret = wanted;
        return fail(note, 0, "config.yaml asks for it");
    }
    bool has_kvm = kvm_probe(&(KvmHost){}, &why) == 0;
    const char *need = wanted                          ? "config.yaml asks for Firecracker"
                       : path_exists(HOME_FIRECRACKER) ? "this home is set up for Firecracker"
                       : is_beyond_loopback ? "a server that listens beyond loopback needs Firecracker"
                                            : NULL;
    if (!has_kvm && need)
        return fail(
            note, -ENODEV,
            "%s, but %s; use a host with KVM, or accept emulation, which is no security boundary, with "
            "`vmm: qemu` in %s/" HOME_CONFIG,
            need, why.message, home_path());
    *ret = has_kvm ? &firecracker_driver : &qemu_driver;
    return fail(note, 0, "%s", has_kvm ? "KVM works" : why.message);
}
