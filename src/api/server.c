#include "api/server.h"

#include <signal.h>

#include "api/router.h"
#include "api/v1/v1.h"
#include "base/fd.h"
#include "base/signals.h"
#include "base/socket.h"
#include "wire/role.h"

#define IDLE_EXIT (30 * SEC)

enum {
    MAX_CLIENTS = 4096
};

typedef struct {
    Fleet fleet;
    size_t n_clients;
    int signals;
} Server;

static void serve_client(void *context, int fd) {
    Server *server = context;
    Client client = {.fleet = &server->fleet, .conn = {.fd = fd}, .caller.tenant = DEFAULT_TENANT};
    uid_t peer;
    client.caller.is_operator = unix_peer_uid(fd, &peer) == 0 && peer == 0;

    server->n_clients++;
    cond_broadcast(&server->fleet.changed);
    router_serve(&client, v1_routes);
    server->n_clients--;
    cond_broadcast(&server->fleet.changed);

    if (client.leased)
        sandbox_end_lease(client.leased);
    sandbox_unref(client.leased);
    conn_close(&client.conn);
}

static void accept_clients(void *server) {
    _group_ FiberGroup clients = {};
    socket_serve(ROLE_FD_LISTENER, &clients, MAX_CLIENTS, serve_client, server);
}

static void stop_on_signal(void *argument) {
    Server *server = argument;
    if (fd_wait(server->signals, POLLIN, NEVER) == 0)
        fleet_stop(&server->fleet);
}

static bool is_idle(const Server *server) {
    const Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &server->fleet.sandboxes, link)
        if (sandbox->state != SANDBOX_FAILED)
            return false;
    return server->n_clients == 0;
}

static int serve(Server *server, const ServerOptions *options, Error *err) {
    Fleet *fleet = &server->fleet;
    TRY(fleet_adopt(fleet, err));

    _group_ FiberGroup tasks = {};
    fiber_spawn(&tasks, stop_on_signal, server);
    fiber_spawn(&tasks, accept_clients, server);
    while (!fleet->stopping)
        if (cond_wait(&fleet->changed,
                      options->exit_when_idle && is_idle(server) ? after(IDLE_EXIT) : NEVER) < 0)
            fleet_stop(fleet);
    return 0;
}

int server_main(const ServerOptions *options, Error *err) {
    _close_ int signals = TRY(SIGNALS_OPEN(SIGTERM));
    Server server = {.signals = signals};
    TRY(fleet_open(&server.fleet, options->driver, err));

    /* Before adopting, which needs the launcher, which is waiting for this. */
    role_ready();
    int r = serve(&server, options, err);
    fleet_close(&server.fleet);
    return r;
}
