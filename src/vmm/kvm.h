/* Finds out whether KVM works on this host, and what it offers a guest. It needs access to /dev/kvm, so only
 * root's processes use it. */
#pragma once

#include "vmm/cpu_features.h"

typedef struct {
    CpuRegisters cpu;
    unsigned ipa_bits; /* on Arm, the size of a guest's physical addresses; otherwise 0 */
} KvmHost;

/* Runs a tiny guest in a child process. That /dev/kvm opens proves little: some clouds back it with PVM,
 * which needs a patched guest kernel. The first call blocks, for a few seconds at most; a success is
 * remembered. */
int kvm_probe(KvmHost *ret, Error *err);
