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
