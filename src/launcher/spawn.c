#include "launcher/spawn.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/signals.h"
#include "protocol/startup.h"

static int exec_child(const SpawnOptions *start, int ready, Error *err) {
    _strv_ Strv argv = {}, environment = {};
    STRV_ADD(&argv, "airlock", "role", start->name);
    strv_addf(&argv, "%u", start->uid);
    strv_extend(&argv, start->arguments);

    /* The rest of our environment may hold secrets, so it is not passed on. */
    strv_addf(&environment, "AIRLOCK_HOME=%s", home_path());

    /* Requests are served in batches, which would overflow the default of 7 freed blocks of each size. */
    STRV_ADD(&environment, "GLIBC_TUNABLES=glibc.malloc.tcache_count=128");

    int fds[STARTUP_FD_LISTENER + COUNT(start->fds)] = {-1, -1, start->log, ready};
    memcpy(&fds[STARTUP_FD_LISTENER], start->fds, sizeof(start->fds));
    signals_reset();
    setsid();
    if (start->cgroup)
        TRY(cgroup_join(start->cgroup, err));
    if (fd_arrange(fds, STARTUP_FD_LISTENER + start->n_fds) == 0)
        execve("/proc/self/exe", argv.items, environment.items);
    _exit(1);
}

pid_t spawn_host_process(const SpawnOptions *start, Error *err) {
    _close_pair_ int ready[2] = {-1, -1};
    pid_t pid = pipe2(ready, O_CLOEXEC) < 0 ? -1 : fork();
    if (pid < 0)
        return fail_errno(err, "cannot start the %s", start->name);
    if (pid == 0) {
        Error why;
        exec_child(start, ready[1], &why);
        write_all(ready[1], str_from(why.message));
        _exit(1);
    }

    fd_close(&ready[1]);
    int r = startup_await(ready[0], start->name, err);
    if (r < 0) {
        kill(pid, SIGKILL);
        waitpid(pid, NULL, 0);
    }
    return r < 0 ? r : pid;
}
