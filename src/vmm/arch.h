/* The names and settings that differ between x86-64 and Arm. A guest always has its host's architecture. */
#pragma once

#include <stdbool.h>

typedef struct {
    const char *name; /* as uname and Firecracker's releases spell it */
    const char *debian_name;
    bool kernel_is_packed; /* vmlinuz wraps the ELF file that the VMMs boot */
    const char *firecracker_sha256;
    const char *firecracker_boot_arguments;
    const char *qemu_program, *qemu_package, *qemu_machine, *qemu_cpu, *qemu_boot_arguments;
} Arch;

extern const Arch arch;
