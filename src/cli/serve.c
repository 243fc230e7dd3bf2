#include "base/home.h"
#include "cli/autostart.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "launcher/launcher.h"

static int serve(const Args *args, Error *err) {
    return launcher_serve(&(ServeOptions){.listen = args_get(args, "listen")}, err);
}

const CliCommand serve_command = {
    .name = "serve",
    .operands = "",
    .summary = "Run the server in the foreground",
    .example = "sudo airlock serve --listen 127.0.0.1:7447",
    .options = {(const Option[]){
        {"listen", 0, "ADDR",
         "also serve on this address and port, to holders of API keys; beyond loopback, with TLS"},
        {}}},
    .run = serve,
    .without_fibers = true,
};

static bool answers(void *client) {
    return client_connect_existing(client, NULL) == 0;
}

static int shut_down(const Args *args, Error *err) {
    _client_ ApiClient client = API_CLIENT_CLOSED;
    int r = client_connect_existing(&client, err);
    /* One that holds the home in silence is stopping, or has yet to listen. */
    if (r == -ENOENT && (r = await_server_exit(home_holder(), answers, &client, err)) == 0)
        return 0;
    TRY(r);
    return client_stop_server(&client, err);
}

const CliCommand shutdown_command = {
    .name = "shutdown",
    .operands = "",
    .summary = "Stop the server, and leave the sandboxes running",
    .example = "sudo airlock shutdown",
    .run = shut_down,
};
