#include "api/server.h"

#include <malloc.h>
#include <signal.h>

#include "api/key_expiry.h"
#include "api/router.h"
#include "api/server_tls.h"
#include "api/v1/v1.h"
#include "async/socket.h"
#include "async/tls.h"
#include "base/fd.h"
#include "base/signals.h"
#include "protocol/startup.h"

#define IDLE_EXIT (30 * SEC)

#define SWEEP_INTERVAL (10 * SEC)
#define LOG_PACE RATE_LIMIT(20, 1000)

enum {
    MAX_CLIENTS = 8192, /* on each of the two listeners, so that the network cannot lock the operator out */
    MAX_PER_TENANT = 2048,
    MAX_PER_KEY = 1024,
    MAX_STRANGERS = 512,
};

static void serve_client(Client *client, bool with_tls) {
    Server *server = client->server;
    LIST_INSERT_HEAD(&server->clients, client, link);
    cond_broadcast(&server->node.changed);
    if (!with_tls || server_tls_accept(client) == 0)
        router_serve(client, v1_routes);
    LIST_REMOVE(client, link);
    cond_broadcast(&server->node.changed);

    if (client->leased)
        sandbox_end_lease(client->leased);
    sandbox_unref(client->leased);
    conn_close(&client->conn);
}

/* Only root and the group "airlock" get through to the socket. */
static void serve_local(void *server, int fd) {
    uid_t peer;
    Client client = {.server = server,
                     .conn.fd = fd,
                     .role = unix_peer_uid(fd, &peer) == 0 && peer == 0 ? ROLE_OPERATOR : ROLE_ADMIN};
    serve_client(&client, false);
}

/* The oldest go, so that silent strangers cannot keep out a newcomer who has a key. */
static void thin_out_strangers(const Server *server) {
    size_t count = 0;
    const Client *client;
    LIST_FOREACH(client, &server->clients, link)
        if (client->role == ROLE_NOBODY && !client->key[0] && ++count >= MAX_STRANGERS)
            shutdown(client->conn.fd, SHUT_RDWR);
}

static void serve_remote(void *server, int fd) {
    Client client = {.server = server, .conn.fd = fd, .role = ROLE_NOBODY};
    tcp_tune(fd);
    thin_out_strangers(server);
    serve_client(&client, client.server->tls);
}

static void accept_local(void *server) {
    _group_ FiberGroup clients = {};
    socket_serve(STARTUP_FD_LISTENER, &clients, MAX_CLIENTS, serve_local, server);
}

static void accept_remote(void *server) {
    _group_ FiberGroup clients = {};
    socket_serve(STARTUP_FD_TCP, &clients, MAX_CLIENTS, serve_remote, server);
}

void server_disconnect_ended_sessions(Server *server) {
    const Client *client;
    LIST_FOREACH(client, &server->clients, link)
        if (client->session[0] && !console_tokens_have_session(&server->passes, client->session))
            shutdown(client->conn.fd, SHUT_RDWR);
}

/* A terminal must not outlast the session that opened it. */
static void sweep_passes(void *argument) {
    Server *server = argument;
    while (fiber_sleep(SWEEP_INTERVAL) == 0) {
        console_tokens_expire(&server->passes, clock_wall());
        server_disconnect_ended_sessions(server);
    }
    console_tokens_expire(&server->passes, NEVER);
}

int server_listen_on_tcp(Server *server, Error *err) {
    if (server->port_is_open)
        return 0;
    if (listen(STARTUP_FD_TCP, SOMAXCONN) < 0)
        return fail_errno(err, "cannot open a port");
    server->port_is_open = true;
    fiber_spawn(&server->tasks, accept_remote, server);
    fiber_spawn(&server->tasks, sweep_passes, server);
    return 0;
}

int client_count_against(Client *client, const char *tenant, const char *key, Error *err) {
    if (streq(client->key, key))
        return 0;
    size_t of_key = 0, of_tenant = 0;
    const Client *other;
    LIST_FOREACH(other, &client->server->clients, link) {
        of_key += streq(other->key, key);
        of_tenant += streq(other->tenant, tenant);
    }
    if (of_key >= MAX_PER_KEY || of_tenant >= MAX_PER_TENANT)
        return fail(err, ERR_QUOTA_EXCEEDED, "this %s has too many connections open; close some",
                    of_key >= MAX_PER_KEY ? "key" : "tenant");
    STR_COPY(client->key, str_from(key));
    STR_COPY(client->tenant, str_from(tenant));
    return 0;
}

void server_disconnect_key(Server *server, const char *key, const Client *except) {
    if (!*key) /* a damaged row may have no id, and that would match every client with no key */
        return;
    console_tokens_end_key(&server->passes, key);
    const Client *client;
    LIST_FOREACH(client, &server->clients, link)
        if (client != except && streq(client->key, key))
            shutdown(client->conn.fd, SHUT_RDWR);
}

static void stop_on_signal(void *argument) {
    Server *server = argument;
    if (fd_wait(server->signals, POLLIN, NEVER) == 0)
        node_stop(&server->node);
}

static bool is_idle(const Server *server) {
    bool link_may_wake_one = server->port_is_open && server->node.accounts.host.suspensions > 0;
    return LIST_EMPTY(&server->clients) && !server->url_is_published && !link_may_wake_one &&
           node_is_at_rest(&server->node);
}

/* A link to the console that has yet to be opened keeps the server waiting. */
static usec_t idle_exit_time(const Server *server) {
    usec_t now = clock_wall(), awaited = console_tokens_last_expiry(&server->passes, CONSOLE_LINK);
    return server->options->background && is_idle(server) ? after(MAX(now + IDLE_EXIT, awaited) - now)
                                                          : NEVER;
}

static int serve(Server *server, Error *err) {
    Node *node = &server->node;
    int listening = false;
    TRY(node_adopt(node, err));
    server_tls_keep_fresh(server);
    if (getsockopt(STARTUP_FD_TCP, SOL_SOCKET, SO_ACCEPTCONN, &listening, &(socklen_t){sizeof(listening)}) ==
            0 &&
        listening)
        TRY(server_listen_on_tcp(server, err));
    fiber_spawn(&server->tasks, stop_on_signal, server);
    fiber_spawn(&server->tasks, key_expiry_run, server);
    fiber_spawn(&server->tasks, accept_local, server);
    while (!node->stopping)
        if (cond_wait(&node->changed, idle_exit_time(server)) < 0)
            node_stop(node);
    return 0;
}

/* glibc raises these thresholds to the largest block that it has seen freed. Each thread's arena would then
 * keep the megabytes with which it last packed a save, and there are eight arenas to a core. */
static void return_large_blocks(void) {
    mallopt(M_MMAP_THRESHOLD, 512 * KIB);
    mallopt(M_TRIM_THRESHOLD, 512 * KIB);
}

int server_main(const ServerOptions *options, Error *err) {
    return_large_blocks();
    _close_ int signals = TRY(SIGNALS_OPEN(SIGTERM));
    Server server = {.options = options, .signals = signals, .logged = LOG_PACE};
    TRY(server_tls_load(&server, err));
    TRY(node_open(&server.node, options->config, options->driver, err));

    /* Before adopting, which needs the launcher, which is waiting for this. */
    startup_ready();
    int r = serve(&server, err);
    fiber_group_stop(&server.tasks);
    node_close(&server.node);
    SSL_CTX_free(server.tls);
    return r;
}
