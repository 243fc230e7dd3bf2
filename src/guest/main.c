/* airlock-guest: PID 1 of every sandbox. It does what the host asks and enforces nothing, since root in
 * the guest could replace it. */
#include <signal.h>
#include <stdio.h>
#include <sys/reboot.h>
#include <unistd.h>

#include "guest/boot.h"
#include "guest/build.h"
#include "guest/cgroup.h"
#include "guest/channel.h"
#include "guest/exec.h"
#include "guest/file_details.h"
#include "guest/files.h"
#include "guest/identity.h"
#include "guest/metrics.h"
#include "guest/port.h"
#include "guest/process.h"

static const Service *const services[] = {
    &trust_service,
    &identity_service,
    &exec_service,
    &attach_service,
    &stdin_service,
    &signal_service,
    &resize_service,
    &processes_service,
    &read_helper.service,
    &write_helper.service,
    &stat_helper.service,
    &list_helper.service,
    &move_helper.service,
    &remove_helper.service,
    &mkdir_helper.service,
    &watch_helper.service,
    &pack_helper.service,
    &unpack_helper.service,
    &connect_helper.service,
    &sync_helper.service,
    &layer_helper.service,
    &place_helper.service,
    &gather_helper.service,
    &quiet_service,
    &entry_stat_helper.service,
    &entry_list_helper.service,
    &entry_write_helper.service,
    &entry_move_helper.service,
    &entry_mkdir_helper.service,
    &samples_service,
    NULL,
};

static int serve(Error *err) {
    signal(SIGPIPE, SIG_IGN);
    TRY(boot(err));
    TRY(commands_cgroup_init(err));
    if (loop_init() < 0 || processes_init() < 0)
        return fail_errno(err, "cannot start the event loop");

    /* The kernel passes on the boot arguments that it does not know, as variables. */
    TRY(link_open(getenv("airlock_channel"), err));

    Mux mux;
    mux_init_guest(&mux);
    for (;;) {
        loop_wait();
        link_read(&mux);
        processes_step();
        samples_step();
        requests_step(&mux, services);
        link_write(&mux);
    }
}

int main(void) {
    if (getpid() != 1) {
        fputs("airlock-guest runs only as a sandbox's first process\n", stderr);
        return 1;
    }
    Error err;
    serve(&err);
    fprintf(stderr, "airlock-guest: %s\n", err.message);
    return reboot(RB_AUTOBOOT); /* ends either VMM */
}
