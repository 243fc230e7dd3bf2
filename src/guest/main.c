/* Guest init, the program airlock-guest: PID 1 of every sandbox. It does what the host asks and enforces
 * nothing, since root in the guest could replace it.
 *
 * It is one thread with one event loop (loop.h), and has no fibers. Each request from the host is a stream on
 * the channel, served by the handler for its kind (request.h). A handler must not block, so whatever would,
 * such as work on files, runs in a child process (worker.h). protocol/guest.h lists the requests.
 *
 * Under other names, the same file is a few small programs that the kernel and container engines run. */
#include <signal.h>
#include <stdio.h>
#include <sys/reboot.h>
#include <unistd.h>

#include "guest/boot.h"
#include "guest/build.h"
#include "guest/build_mounts.h"
#include "guest/cgroup.h"
#include "guest/container_trust.h"
#include "guest/containers.h"
#include "guest/exec.h"
#include "guest/file_details.h"
#include "guest/file_server.h"
#include "guest/files.h"
#include "guest/free_space.h"
#include "guest/identity.h"
#include "guest/metrics.h"
#include "guest/modules.h"
#include "guest/process.h"
#include "guest/runtime.h"
#include "guest/ssh.h"
#include "guest/tcp.h"
#include "guest/transport.h"
#include "guest/volume_files.h"
#include "guest/volumes.h"
#include "guest/watch.h"

static const Handler *const handlers[] = {
    &trust_handler,
    &identity_handler,
    &exec_handler,
    &attach_handler,
    &stdin_handler,
    &signal_handler,
    &resize_handler,
    &processes_handler,
    &read_worker.handler,
    &write_worker.handler,
    &stat_worker.handler,
    &list_worker.handler,
    &move_worker.handler,
    &remove_worker.handler,
    &mkdir_worker.handler,
    &watch_worker.handler,
    &pack_worker.handler,
    &unpack_worker.handler,
    &connect_worker.handler,
    &login_shell_worker.handler,
    &file_calls_worker.handler,
    &listen_worker.handler,
    &accept_worker.handler,
    &sync_worker.handler,
    &build_layer_worker.handler,
    &build_copy_worker.handler,
    &build_export_worker.handler,
    &build_mount_worker.handler,
    &idle_time_handler,
    &stat_detailed_worker.handler,
    &list_detailed_worker.handler,
    &write_in_place_worker.handler,
    &move_with_parents_worker.handler,
    &mkdir_exclusive_worker.handler,
    &metrics_handler,
    &free_ranges_worker.handler,
    &volumes_detach_worker.handler,
    &volume_mount_worker.handler,
    &volume_freeze_worker.handler,
    &volume_stat_worker.handler,
    &volume_list_worker.handler,
    &volume_read_worker.handler,
    &volume_write_worker.handler,
    &volume_mkdir_worker.handler,
    &volume_change_worker.handler,
    &volume_remove_worker.handler,
    NULL,
};

static int serve(Error *err) {
    signal(SIGPIPE, SIG_IGN);
    TRY(boot(err));
    TRY(commands_cgroup_init(err));
    if (loop_init() < 0 || processes_init() < 0)
        return fail_errno(err, "cannot start the event loop");
    containers_init();

    /* The kernel passes on the boot arguments that it does not know, as variables. */
    TRY(transport_open(getenv("airlock_channel"), err));

    Mux mux;
    mux_init_guest(&mux);
    for (;;) {
        loop_wait();
        transport_read(&mux);
        processes_step();
        metrics_step();
        containers_step();
        requests_step(&mux, handlers);
        transport_write(&mux);
    }
}

static int run_program(char **argv) {
    static const struct {
        const char *name;
        int (*main)(char **argv);
    } programs[] = {{"modprobe", modprobe_main},
                    {"runc", runtime_main},
                    {"crun", runtime_main},
                    {"untrust", untrust_main}};
    FOR_EACH(program, programs)
        if (argv[0] && streq(basename(argv[0]), program->name))
            return program->main(argv);
    fputs("airlock-guest runs only as a sandbox's first process\n", stderr);
    return 1;
}

int main(int argc, char **argv) {
    if (getpid() != 1)
        return run_program(argv);
    Error err;
    serve(&err);
    fprintf(stderr, "airlock-guest: %s\n", err.message);
    return reboot(RB_AUTOBOOT); /* ends either VMM */
}
