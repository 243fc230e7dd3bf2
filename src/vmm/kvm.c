#include "vmm/kvm.h"

#include <linux/kvm.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/signals.h"

enum {
    TIME_LIMIT_SECONDS = 10,
    GUEST_MEMORY = 64 * KIB,
};

#if defined(__x86_64__)
#include <asm/prctl.h>
#include <cpuid.h>
#include <sys/syscall.h>

static bool has_hardware_support(void) {
    const unsigned vmx = 1U << 5, svm = 1U << 2;
    unsigned a, b, c, d;
    return (__get_cpuid(1, &a, &b, &c, &d) && c & vmx) ||
           (__get_cpuid(0x80000001, &a, &b, &c, &d) && c & svm);
}

/* Real mode: out 0x80, al */
static const uint8_t program[] = {0xe6, 0x80};
enum {
    EXPECTED_EXIT = KVM_EXIT_IO
};

static bool reset_cpu(int vm, int cpu) {
    struct kvm_sregs segments;
    if (ioctl(cpu, KVM_GET_SREGS, &segments) < 0)
        return false;
    segments.cs.base = segments.cs.selector = 0;
    return ioctl(vm, KVM_SET_TSS_ADDR, 0xfffbd000UL) == 0 && ioctl(cpu, KVM_SET_SREGS, &segments) == 0 &&
           ioctl(cpu, KVM_SET_REGS, &(struct kvm_regs){.rflags = 2}) == 0;
}

static unsigned ipa_limit(int kvm) {
    return 0;
}

static bool read_features(int kvm, int cpu, CpuRegisters *ret) {
    enum {
        MAX_LEAVES = 256,
        XFEATURE_AMX_TILE_DATA = 18,
    };
    /* KVM reports AMX only to a process that has asked for it, as Firecracker does. Hosts without it refuse.
     */
    syscall(SYS_arch_prctl, ARCH_REQ_XCOMP_GUEST_PERM, XFEATURE_AMX_TILE_DATA);

    _free_ struct kvm_cpuid2 *cpuid = xcalloc(1, sizeof(*cpuid) + MAX_LEAVES * sizeof(cpuid->entries[0]));
    cpuid->nent = MAX_LEAVES;
    if (ioctl(kvm, KVM_GET_SUPPORTED_CPUID, cpuid) < 0)
        return false;
    *ret = cpu_registers_x86();
    FOR_EACH_OF(leaf, cpuid->entries, cpuid->nent) {
        const uint32_t values[] = {leaf->eax, leaf->ebx, leaf->ecx, leaf->edx};
        FOR_EACH_OF(item, ret->items, ret->count) {
            size_t index = item->id % COUNT(values);
            if (item->id == CPUID_REGISTER(leaf->function, leaf->index, index))
                item->value = values[index];
        }
    }
    return true;
}
#else
static bool has_hardware_support(void) {
    return true;
}

/* mov x0, #0x100000; str w0, [x0] */
static const uint32_t program[] = {0xd2a00200, 0xb9000000};
enum {
    EXPECTED_EXIT = KVM_EXIT_MMIO
};

static bool reset_cpu(int vm, int cpu) {
    struct kvm_vcpu_init target;
    return ioctl(vm, KVM_ARM_PREFERRED_TARGET, &target) == 0 && ioctl(cpu, KVM_ARM_VCPU_INIT, &target) == 0;
}

/* A VM gets 40 bits unless it asks for another size, and KVM refuses to create it on a processor that has
 * fewer. So we ask for the host's limit, as Firecracker does. */
static unsigned ipa_limit(int kvm) {
    int bits = ioctl(kvm, KVM_CHECK_EXTENSION, KVM_CAP_ARM_VM_IPA_SIZE);
    return (unsigned)MAX(bits, 0);
}

static bool read_features(int kvm, int cpu, CpuRegisters *ret) {
    *ret = cpu_registers_arm();
    FOR_EACH_OF(item, ret->items, ret->count)
        if (ioctl(cpu, KVM_GET_ONE_REG, &(struct kvm_one_reg){item->id, (uintptr_t)&item->value}) < 0)
            return false;
    return true;
}
#endif

/* Runs in a process of its own, whose exit releases everything. */
static bool run_tiny_guest(KvmHost *host) {
    int kvm = open_at(AT_FDCWD, "/dev/kvm", O_RDWR, 0);
    host->ipa_bits = ipa_limit(kvm);
    int vm = ioctl(kvm, KVM_CREATE_VM, (unsigned long)host->ipa_bits);
    void *memory = mmap(NULL, GUEST_MEMORY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (vm < 0 || memory == MAP_FAILED)
        return false;
    memcpy(memory, program, sizeof(program));

    struct kvm_userspace_memory_region region = {.memory_size = GUEST_MEMORY,
                                                 .userspace_addr = (uintptr_t)memory};
    int cpu = ioctl(vm, KVM_SET_USER_MEMORY_REGION, &region) < 0 ? -1 : ioctl(vm, KVM_CREATE_VCPU, 0);
    const struct kvm_run *run = mmap(NULL, sizeof(*run), PROT_READ, MAP_SHARED, cpu, 0);
    return run != MAP_FAILED && reset_cpu(vm, cpu) && ioctl(cpu, KVM_RUN, 0) == 0 &&
           run->exit_reason == EXPECTED_EXIT && read_features(kvm, cpu, &host->cpu);
}

static int probe(KvmHost *ret, Error *err) {
    if (!has_hardware_support())
        return fail(err, -ENODEV, "the processor shows neither vmx nor svm");
    if (access("/dev/kvm", R_OK | W_OK) < 0)
        return fail_errno(err, "cannot use /dev/kvm");

    int status;
    _close_pair_ int result[2] = {-1, -1};
    pid_t pid = pipe2(result, O_CLOEXEC | O_NONBLOCK) < 0 ? -1 : fork();
    if (pid == 0) {
        KvmHost host = {};
        signals_reset();
        alarm(TIME_LIMIT_SECONDS);
        _exit(run_tiny_guest(&host) && write(result[1], &host, sizeof(host)) > 0 ? 0 : 1);
    }
    if (pid < 0 || waitpid(pid, &status, 0) < 0)
        return fail_errno(err, "cannot test KVM");
    if (status != 0 || read(result[0], ret, sizeof(*ret)) != sizeof(*ret))
        return fail(err, -ENODEV, "KVM did not run a test guest");
    return 0;
}

int kvm_probe(KvmHost *ret, Error *err) {
    static KvmHost known;
    if (known.cpu.count == 0)
        TRY(probe(&known, err));
    *ret = known;
    return 0;
}
