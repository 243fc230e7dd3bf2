#include "launcher/fence.h"

#include <signal.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "async/fiber.h"
#include "base/fd.h"
#include "base/log.h"
#include "launcher/jail.h"
#include "launcher/spawn.h"
#include "protocol/node_lease.h"
#include "protocol/startup.h"

#define POLL_TIME (100 * MSEC)
#define IDLE_POLL_TIME (1 * SEC)

static Cgroup own_cgroup(uid_t uids) {
    return cgroup_named(uids, "node", FENCE);
}

pid_t fence_start(uid_t uids, Error *err) {
    static const CgroupLimits limits = {.memory = 128 * MIB, .tasks = 4, .cpu_percent = 100};
    const Cgroup cgroup = own_cgroup(uids);
    TRY(cgroup_destroy(&cgroup, err));
    TRY(cgroup_create(&cgroup, &limits, err));
    return spawn_host_process(
        &(SpawnOptions){FENCE, uids, (const char *const[]){NULL}, STDERR_FILENO, .cgroup = &cgroup}, err);
}

static bool has_guests(uid_t uids) {
    _close_ int vmm = jails_open_any_vmm(uids);
    return vmm >= 0;
}

void fence_stop(uid_t uids) {
    const Cgroup cgroup = own_cgroup(uids);
    if (!has_guests(uids))
        cgroup_destroy(&cgroup, NULL);
}

/* Returns the number of VMMs. */
static size_t signal_vmms(uid_t uids, int number) {
    const Launcher launcher = {uids};
    _strv_ Strv ids = {};
    size_t count = 0;
    jails_list(&ids);
    FOR_EACH_OF(id, ids.items, ids.count) {
        Jail jail;
        _close_ int vmm = jail_name(&launcher, *id, &jail, NULL) ?: cgroup_open_process(&jail.vmm_cgroup);
        count += vmm >= 0 && pidfd_send_signal(vmm, number, NULL, 0) == 0;
    }
    return count;
}

int fence_main(uid_t uids, Error *err) {
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    pid_t launcher = getppid();
    startup_ready();

    /* The last fence may have stopped them. */
    for (bool may_be_stopped = true, has_logged = false; getppid() == launcher || has_guests(uids);) {
        const NodeLease lease = node_lease_read();
        usec_t now = lease_clock(), due = lease.ends + FENCE_DELAY;
        if (now < lease.ends && may_be_stopped) {
            signal_vmms(uids, SIGCONT);
            may_be_stopped = has_logged = false;
        } else if (now >= due && (lease.paused_for != lease.ends || lease.ends == 0)) {
            may_be_stopped = true;
            if (signal_vmms(uids, SIGSTOP) > 0 && !has_logged) {
                log_line("the node's lease has ended, so its guests are stopped");
                has_logged = true;
            }
        }
        fiber_sleep(now < due ? MIN(due - now, IDLE_POLL_TIME) : POLL_TIME);
    }
    return 0;
}
