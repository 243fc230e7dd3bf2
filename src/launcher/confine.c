#include "launcher/confine.h"

#include <grp.h>
#include <linux/landlock.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/crypto.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/home.h"
#include "protocol/audit_record.h"

#define PULLER_MEMORY (1 * GIB)
#define PULLER_LIFETIME (6 * HOUR)

int confine_as(uid_t uid, Error *err) {
    if (setgroups(0, NULL) < 0 || setresgid(uid, uid, uid) < 0 || setresuid(uid, uid, uid) < 0)
        return fail(err, -EPERM, "cannot take the uid %u: %s; run Airlock outside any user namespace", uid,
                    strerror(errno));
    if (setrlimit(RLIMIT_CORE, &(struct rlimit){}) < 0 || prctl(PR_SET_DUMPABLE, 0) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return fail_errno(err, "cannot give up privileges");
    return 0;
}

int confine_service(uid_t uid, bool keep_network, Error *err) {
    pid_t launcher = getppid();
    if (!keep_network && unshare(CLONE_NEWNET) < 0)
        return fail_errno(err, "cannot leave the host's network");
    TRY(confine_as(uid, err));
    /* A change of uid clears this, so it comes last. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != launcher)
        return fail(err, -ESRCH, "the launcher has gone");
    return 0;
}

static int leave_filesystem(Error *err) {
    return chroot(HOME_EMPTY) < 0 || chdir("/") < 0 ? fail_errno(err, "cannot leave the filesystem") : 0;
}

/* Denies all access to files but the kinds in `kept`. It does nothing on a kernel without Landlock. */
static int apply_landlock(uint64_t kept, Error *err) {
    struct landlock_ruleset_attr handled = {.handled_access_fs =
                                                ((LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1) & ~kept};
    _close_ int rules = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);
    if (rules >= 0 && syscall(SYS_landlock_restrict_self, rules, 0) < 0)
        return fail_errno(err, "cannot apply Landlock");
    return 0;
}

static const char *const always_allowed[] = {
    "accept4",       "brk",        "clock_gettime",   "close",
    "epoll_create1", "epoll_ctl",  "epoll_pwait",     "epoll_wait",
    "exit",          "exit_group", "futex",           "getpid",
    "getrandom",     "getsockopt", "gettid",          "gettimeofday",
    "lseek",         "madvise",    "mremap",          "munmap",
    "pipe2",         "pread64",    "pwrite64",        "read",
    "recvfrom",      "recvmsg",    "restart_syscall", "rt_sigprocmask",
    "rt_sigreturn",  "shutdown",   "timerfd_create",  "timerfd_settime",
    "write",
};

#define ARGUMENT_IS(index, value) {(index), SCMP_CMP_EQ, (value), 0}
#define ARGUMENT_LACKS(index, bits) {(index), SCMP_CMP_MASKED_EQ, (bits), 0}

static const struct {
    const char *name;
    unsigned count;
    struct scmp_arg_cmp conditions[2];
} sometimes_allowed[] = {
    {"mmap", 1, {ARGUMENT_LACKS(2, PROT_EXEC)}},
    {"mprotect", 1, {ARGUMENT_LACKS(2, PROT_EXEC)}},
    /* A socket from the dialer is in the host's network namespace, and TCP Fast Open could reconnect it to
     * another address. */
    {"sendto", 1, {ARGUMENT_LACKS(3, MSG_FASTOPEN)}},
    {"sendmsg", 1, {ARGUMENT_LACKS(2, MSG_FASTOPEN)}},
    {"setsockopt", 2, {ARGUMENT_IS(1, IPPROTO_TCP), ARGUMENT_IS(2, TCP_NODELAY)}},
    {"setsockopt", 2, {ARGUMENT_IS(1, SOL_SOCKET), ARGUMENT_IS(2, SO_KEEPALIVE)}},
};

static int add_rules(scmp_filter_ctx filter) {
    FOR_EACH(name, always_allowed)
        TRY(seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(*name), 0));
    FOR_EACH(rule, sometimes_allowed)
        TRY(seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(rule->name),
                                   rule->count, rule->conditions));
    return seccomp_load(filter);
}

static int apply_seccomp(uint32_t otherwise, int (*add)(scmp_filter_ctx), Error *err) {
    scmp_filter_ctx filter = seccomp_init(otherwise);
    int r = filter ? add(filter) : -ENOMEM;
    seccomp_release(filter);
    return r < 0 ? fail_code(err, r, "cannot apply the system call filter") : 0;
}

int confine_gateway(uid_t uid, Error *err) {
    /* Initialise these now, since they read files on first use. */
    tzset();
    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL);

    if (setrlimit(RLIMIT_FSIZE, &(struct rlimit){AUDIT_MAX_SEGMENT, AUDIT_MAX_SEGMENT}) < 0)
        return fail_errno(err, "cannot limit the audit log");
    TRY(leave_filesystem(err));
    TRY(confine_as(uid, err));
    TRY(apply_landlock(0, err));
    return apply_seccomp(SCMP_ACT_ERRNO(EPERM), add_rules, err);
}

int confine_puller(uid_t uid, Error *err) {
    timer_t timer;
    struct sigevent death = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    if (setrlimit(RLIMIT_AS, &(struct rlimit){PULLER_MEMORY, PULLER_MEMORY}) < 0 ||
        timer_create(CLOCK_MONOTONIC, &death, &timer) < 0 ||
        timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = PULLER_LIFETIME / SEC}, NULL) < 0)
        return fail_errno(err, "cannot limit the puller");
    return confine_gateway(uid, err);
}

/* Threads, lookups and files need calls that vary with the C library, so this filter lists what it denies. */
static int add_mover_rules(scmp_filter_ctx filter) {
    static const char *const denied[] = {
        "add_key",     "bpf",   "execve",          "execveat",         "io_uring_setup",    "keyctl",
        "listen",      "mount", "perf_event_open", "process_vm_readv", "process_vm_writev", "ptrace",
        "request_key", "setns", "unshare",         "userfaultfd",
    };
    FOR_EACH(name, denied)
        TRY(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), seccomp_syscall_resolve_name(*name), 0));
    return seccomp_load(filter);
}

int confine_bucket_mover(uid_t uid, Error *err) {
    TRY(confine_service(uid, true, err));
    TRY(apply_landlock(LANDLOCK_ACCESS_FS_READ_FILE, err));
    return apply_seccomp(SCMP_ACT_ALLOW, add_mover_rules, err);
}

int confine_folder_mover(uid_t uid, Error *err) {
    TRY(confine_service(uid, false, err));
    return apply_seccomp(SCMP_ACT_ALLOW, add_mover_rules, err);
}
