#include "vmm/kvm.h"

#include <linux/kvm.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/signals.h"

enum {
    TIME_LIMIT_SECONDS = 10,
    GUEST_MEMORY = 64 * KIB,
};

#if defined(__x86_64__)
#include <cpuid.h>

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
#endif

/* Runs in a process of its own, whose exit releases everything. */
static bool run_tiny_guest(void) {
    int kvm = open_at(AT_FDCWD, "/dev/kvm", O_RDWR, 0), vm = ioctl(kvm, KVM_CREATE_VM, 0);
    void *memory = mmap(NULL, GUEST_MEMORY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (vm < 0 || memory == MAP_FAILED)
        return false;
    memcpy(memory, program, sizeof(program));

    struct kvm_userspace_memory_region region = {.memory_size = GUEST_MEMORY,
                                                 .userspace_addr = (uintptr_t)memory};
    int cpu = ioctl(vm, KVM_SET_USER_MEMORY_REGION, &region) < 0 ? -1 : ioctl(vm, KVM_CREATE_VCPU, 0);
    const struct kvm_run *run = mmap(NULL, sizeof(*run), PROT_READ, MAP_SHARED, cpu, 0);
    return run != MAP_FAILED && reset_cpu(vm, cpu) && ioctl(cpu, KVM_RUN, 0) == 0 &&
           run->exit_reason == EXPECTED_EXIT;
}

int kvm_check(Error *err) {
    if (!has_hardware_support())
        return fail(err, -ENODEV, "the processor shows neither vmx nor svm");
    if (access("/dev/kvm", R_OK | W_OK) < 0)
        return fail_errno(err, "cannot use /dev/kvm");

    int status;
    pid_t pid = fork();
    if (pid == 0) {
        signals_reset();
        alarm(TIME_LIMIT_SECONDS);
        _exit(run_tiny_guest() ? 0 : 1);
    }
    if (pid < 0 || waitpid(pid, &status, 0) < 0)
        return fail_errno(err, "cannot try KVM");
    return status == 0 ? 0 : fail(err, -ENODEV, "KVM did not run a test guest");
}
