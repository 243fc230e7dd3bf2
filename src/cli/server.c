/* `airlock serve` and `airlock shutdown`. */
#include <signal.h>
#include <unistd.h>

#include "async/fiber.h"
#include "base/home.h"
#include "cli/commands.h"
#include "client/autostart.h"
#include "client/client.h"
#include "client/endpoint.h"
#include "launcher/launcher.h"

static int serve(const Args *args, Error *err) {
    return launcher_serve(&(ServeOptions){.listen = args_get(args, "listen"),
                                          .join = args_get(args, "join"),
                                          .node = args_get(args, "node"),
                                          .service_account = args_get(args, "service-account")},
                          err);
}

const CliCommand serve_command = {
    .name = "serve",
    .operands = "",
    .summary = "Run the server in the foreground",
    .example = "sudo airlock serve --listen 127.0.0.1:7447",
    .options = {(const Option[]){
        {"listen", 0, "ADDR",
         "also listen on this address and port; needs an API key, and uses TLS beyond loopback"},
        {"join", 0, "URL", "be a node of the fleet at this URL; the first start needs AIRLOCK_JOIN_TOKEN"},
        {"node", 0, "NAME", "the node's name in the fleet (default: the host's)"},
        {"service-account", 0, "DIR",
         "run as a Kubernetes pod: enrol with the token there, and drain on SIGTERM"},
        {}}},
    .run = serve,
    .without_fibers = true,
};

static bool answers(void *client) {
    return client_connect_existing(client, NULL) == 0;
}

static int stop_server(void *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    pid_t holder = home_lock_holder();
    int r = client_connect_existing(&client, err);

    /* The server cannot start, so there is nobody to ask. Only a signal stops the launcher from retrying. */
    if (r == ERR_CANNOT_START && holder && kill(holder, SIGTERM) == 0)
        return await_server_exit(holder, NULL, NULL, err);

    /* A server that holds the lock but does not answer is either stopping or not yet listening. */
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
        {"suspend", 0, NULL, "also suspend every sandbox, so that they survive a reboot"}, {}}},
    .run = shut_down,
    .without_fibers = true,
};
