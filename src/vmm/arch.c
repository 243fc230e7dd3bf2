#include "vmm/arch.h"

#if defined(__x86_64__)
const Arch arch = {
    .name = "x86_64",
    .debian_name = "amd64",
    .kernel_is_packed = true,
    .firecracker_sha256 = "d4a32ab2322d887ca1bc4a4e7afa9cc35393e6362dfc2b3becb389d362e4275a",
    /* Firecracker 1.15 leaves IA32_XSS, IA32_XFD and the CET registers out of a snapshot, so they are zero
     * after a restore. A guest that had set IA32_XSS, as it does for CET on a host with Linux 6.18 or later,
     * then faults at its next task switch. One that had set IA32_XFD no longer notices when a program starts
     * to use AMX, and does not save that program's tile registers. With `noxsaves` Linux uses neither
     * register, and turns off shadow stacks and AMX, which depend on them. `ibt=off` turns off the rest of
     * CET. */
    .firecracker_boot_arguments =
        "console=ttyS0 reboot=k pci=off i8042.noaux i8042.nomux i8042.dumbkbd noxsaves ibt=off",
    .qemu_program = "qemu-system-x86_64",
    .qemu_package = "qemu-system-x86",
    .qemu_machine = "microvm,acpi=on,rtc=on",
    /* Five-level paging and `rep movsb` are both slow when emulated. */
    .qemu_cpu = "max,la57=off,erms=off,svm=off",
    .qemu_boot_arguments = "console=ttyS0 reboot=t pci=off tsc=reliable no_timer_check",
};
#elif defined(__aarch64__)
const Arch arch = {
    .name = "aarch64",
    .debian_name = "arm64",
    .kernel_is_packed = false,
    .firecracker_sha256 = "00654ac1e702a22744121ea9f10a4f792ebd7c3a744cba587dfac9fcb79b41a5",
    .firecracker_boot_arguments = "console=ttyS0 reboot=k pci=off",
    .qemu_program = "qemu-system-aarch64",
    .qemu_package = "qemu-system-arm",
    .qemu_machine = "virt,gic-version=3",
    .qemu_cpu = "neoverse-n1",
    .qemu_boot_arguments = "console=ttyAMA0",
};
#else
#error "Firecracker runs on x86-64 and 64-bit Arm only"
#endif
