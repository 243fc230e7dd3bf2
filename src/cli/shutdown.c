#include <signal.h>
#include <unistd.h>

#include "async/fiber.h"
#include "base/home.h"
#include "cli/commands.h"
#include "client/autostart.h"
#include "client/client.h"
#include "client/endpoint.h"
#include "launcher/launcher.h"

static bool answers(void *client) {
    return client_connect_existing(client, NULL) == 0;
}

static int stop_server(void *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    pid_t holder = home_lock_holder();
    int r = client_connect_existing(&client, err);

    /* With no server to ask, only a signal stops the launcher from trying to start one. */
    if (r == ERR_CANNOT_START && holder && kill(holder, SIGTERM) == 0)
        return await_server_exit(holder, NULL, NULL, err);

    /* One that holds the home in silence is stopping, or has yet to listen. */
    if (r == -ENOENT && (r = await_server_exit(home_lock_holder(), answers, &client, err)) == 0)
        return 0;
    TRY(r);
    return client_stop_server(&client, err);
}

static int shut_down(const Args *args, Error *err) {
    bool suspends = args_get(args, "suspend");
    if (suspends && endpoint_url())
        return fail(err, -EINVAL, "--suspend works only on the server's own host; unset AIRLOCK_URL");
    TRY(suspends ? require_root("`airlock shutdown --suspend`", err) : 0);
    TRY(fiber_main(stop_server, err));
    return suspends ? launcher_suspend_all(err) : 0;
}

const CliCommand shutdown_command = {
    .name = "shutdown",
    .operands = "",
    .summary = "Stop the server, and leave the sandboxes running",
    .example = "sudo airlock shutdown",
    .options = {(const Option[]){
        {"suspend", 0, NULL, "suspend them all instead, so that they outlast a reboot"}, {}}},
    .run = shut_down,
    .without_fibers = true,
};
