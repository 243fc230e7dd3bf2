/* What the drivers share. */
#pragma once

#include "vmm/vmm.h"

#define VM_BOOT_ARGUMENTS "quiet panic=-1 swiotlb=noforce"

extern const VmmDriver firecracker_driver, qemu_driver;

/* Waits for the VMM to listen. -ESRCH if it exits instead. */
int vm_connect(const Vm *vm, const char *socket, usec_t deadline);
