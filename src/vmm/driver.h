/* What the two drivers share. Only vmm/ includes this file. */
#pragma once

#include "vmm/vmm.h"

#define VM_BOOT_ARGUMENTS "quiet panic=-1 swiotlb=noforce"

extern const VmmDriver firecracker_driver, qemu_driver;

/* Connects to one of the sockets of the VMM, and waits until it listens. Fails with -ESRCH if it exits
 * first. Yields. */
int vm_connect(const Vm *vm, const char *socket, usec_t deadline);
