/* The entry point of each host process: server, vault, dialer, mover, uplink, gateway, puller, resizer and
 * fence. Each starts as root, and all but the last two confine themselves before they read any input. */
#include <stdio.h>
#include <sys/prctl.h>

#include "api/main.h"
#include "async/fiber.h"
#include "base/log.h"
#include "base/memfd.h"
#include "cli/commands.h"
#include "client/autostart.h"
#include "config/membership.h"
#include "config/public_suffix_file.h"
#include "dialer/dialer.h"
#include "gateway/main.h"
#include "image/oci/puller.h"
#include "launcher/confine.h"
#include "launcher/fence.h"
#include "launcher/launcher.h"
#include "launcher/work_resizer.h"
#include "mover/main.h"
#include "protocol/startup.h"
#include "service/local/export.h"
#include "service/local/suspend_all.h"
#include "uplink/main.h"
#include "vault/main.h"
#include "vmm/guest_cpu.h"

typedef struct {
    char **arguments;
    Config config;
    Error err;
} Start;

static int load_guest_cpu(Error *err) {
    _cleanup_(mapping_free) Str description = {};
    TRY(memfd_map(STARTUP_FD_CPU, &description));
    return guest_cpu_set(description, err);
}

static int run_server(void *argument) {
    Start *start = argument;
    const VmmDriver *driver = start->arguments[0] ? vmm_find(start->arguments[0]) : NULL;
    if (!driver || !start->arguments[1])
        return fail(&start->err, -EINVAL, "the server needs a VMM and a mode");
    TRY(load_guest_cpu(&start->err));
    if (streq(start->arguments[1], "suspending"))
        return service_suspend_all(&start->config, driver, &start->err);
    if (streq(start->arguments[1], "exporting"))
        return service_export(&start->config, driver, &start->err);
    return server_main(&(ServerOptions){&start->config, driver, streq(start->arguments[1], "background")},
                       &start->err);
}

static int run_vault(void *argument) {
    return vault_main(&((Start *)argument)->err);
}

static int run_dialer(void *argument) {
    Start *start = argument;
    uint16_t api_port;
    TRY(port_parse(str_from(start->arguments[0]), &api_port, &start->err));
    return dialer_main(&start->config, api_port, start->arguments[1], &start->err);
}

static int run_mover(void *argument) {
    Start *start = argument;
    return mover_main(&start->config, &start->err);
}

static int run_uplink(void *argument) {
    return uplink_main(&((Start *)argument)->err);
}

static int run_gateway(void *argument) {
    return gateway_main(&((Start *)argument)->err);
}

static int run_puller(void *argument) {
    return puller_main(&((Start *)argument)->err);
}

static int confine_offline(uid_t uid, Error *err) {
    return confine_service(uid, false, err);
}

static int confine_online(uid_t uid, Error *err) {
    return confine_service(uid, true, err);
}

static const struct HostProcess {
    const char *name;
    int (*confine)(uid_t uid, Error *err);
    bool has_config, has_suffixes;
    int (*run)(void *start);
    const char *kind; /* if set, its first argument */
} host_processes[] = {
    {"server", confine_offline, true, true, run_server},
    {"vault", confine_offline, true, true, run_vault},
    {"dialer", confine_online, true, true, run_dialer},
    {"mover", confine_bucket_mover, true, true, run_mover, "bucket"},
    {"mover", confine_folder_mover, true, true, run_mover, "folder"},
    {"uplink", confine_online, false, false, run_uplink},
    {"gateway", confine_gateway, false, true, run_gateway},
    {"puller", confine_puller, false, false, run_puller},
};

static int confine_and_run(const struct HostProcess *process, uid_t uid, Start *start) {
    if (process->has_suffixes)
        suffix_file_open();
    TRY(process->confine(uid, &start->err));
    if (process->has_config) {
        _cleanup_(mapping_free) Str text = {};
        TRY(memfd_map(STARTUP_FD_INPUT, &text));
        TRY(config_parse(text, &start->config, &start->err));
        if (home_is_node())
            config_use_fleets_store(&start->config);
    }
    return fiber_main(process->run, start);
}

static int start_by_name(char **argv, Start *start) {
    if (streq(argv[0], BACKGROUND_LAUNCHER))
        return launcher_serve(&(ServeOptions){.background = true}, &start->err);

    uint64_t uid;
    if (streq(argv[0], RESIZER) && str_to_u64(str_from(argv[1]), INT32_MAX, &uid) == 0)
        return resizer_main((uid_t)uid, &start->err);
    if (streq(argv[0], FENCE) && str_to_u64(str_from(argv[1]), INT32_MAX, &uid) == 0)
        return fence_main((uid_t)uid, &start->err);
    FOR_EACH(process, host_processes) {
        if (streq(argv[0], process->name) && str_to_u64(str_from(argv[1]), INT32_MAX, &uid) == 0 &&
            (!process->kind || streq(argv[2] ?: "", process->kind))) {
            start->arguments = argv + 2;
            return confine_and_run(process, (uid_t)uid, start);
        }
    }
    return fail(&start->err, -EINVAL,
                "`airlock role` is for internal use; see `airlock --help` for the commands");
}

/* Its stderr becomes the home's log, so it says on stdout why it has failed. */
static int export_home(void) {
    Error err = {};
    int r = launcher_export(&err);
    if (r < 0)
        fputs(error_message(r, &err), stdout);
    return r < 0;
}

int host_process_main(char **argv) {
    Start start = {.err = {"it could not start"}};
    prctl(PR_SET_NAME, "airlock"); /* not "exe" */
    log_set_process(argv[0]);
    if (streq(argv[0], EXPORTING_LAUNCHER))
        return export_home();
    int r = start_by_name(argv, &start);
    if (r < 0)
        startup_failed(&start.err);
    config_free(&start.config);
    return r < 0;
}
