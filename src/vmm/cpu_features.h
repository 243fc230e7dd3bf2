/* Names the processor features that KVM offers a guest, and applies Firecracker's CPU templates, which
 * hide some of them. A guest's memory can only be restored on a host that has every feature the guest saw
 * when it booted.
 *
 * Everything here is plain computation on register values, for both x86-64 and Arm. kvm.h reads the
 * values. */
#pragma once

#include "base/json.h"

/* The ids of registers. On Arm they are those of KVM_GET_ONE_REG; on x86-64 we make them up. */
enum {
    CPUID_EAX,
    CPUID_EBX,
    CPUID_ECX,
    CPUID_EDX,
};
#define CPUID_REGISTER(leaf, subleaf, index) ((uint64_t)(leaf) << 32 | (uint64_t)(subleaf) << 2 | (index))
#define ARM_ID_REGISTER(crm, op2) (UINT64_C(0x603000000013c000) | (crm) << 3 | (op2))

enum {
    MAX_CPU_REGISTERS = 16
};

typedef struct {
    size_t count;
    struct {
        uint64_t id, value;
    } items[MAX_CPU_REGISTERS];
} CpuRegisters;

/* The registers that hold features, with all values zero. */
CpuRegisters cpu_registers_x86(void);
CpuRegisters cpu_registers_arm(void);

/* Appends the names of the features that are present, separated by spaces. */
void cpu_features_list(const CpuRegisters *registers, Buf *out);

/* Given two such lists, appends the names that are in `needed` but not in `offered`. */
void cpu_features_missing(Str needed, Str offered, Buf *out);

/* Changes the registers as Firecracker will, given a custom CPU template. Only the parts that can change
 * these registers are checked here; Firecracker checks the rest when a guest boots. */
int cpu_template_apply(const json_t *template, CpuRegisters *registers, Error *err);
