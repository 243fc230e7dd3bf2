#include "api/server.h"

#include "api/server_tls.h"
#include "async/socket.h"
#include "protocol/startup.h"
#include "service/fleet.h"
#include <unistd.h>

#define CONSOLE_EXPIRY_INTERVAL (10 * SEC)

enum {
    MAX_CLIENTS = 8192, /* on each of the two listeners, so that the network cannot lock the operator out */
    MAX_PER_TENANT = 2048,
    MAX_PER_KEY = 1024,
    MAX_UNAUTHENTICATED = 512,
};

/* A machine of the fleet counts as a client only until it has proved itself. */
static void run_client(Client *client, bool is_remote) {
    Server *server = client->server;
    LIST_INSERT_HEAD(&server->clients, client, link);
    service_notify(server->service);
    int kind = is_remote ? service_identify(server->service, &client->conn) : FROM_CLIENT;
    client->is_forwarded = kind == FROM_REPLICA;
    if (kind == FROM_REPLICA ||
        (kind == FROM_CLIENT &&
         (!is_remote || !server->tls || server_tls_accept(&server->tls, &client->conn) == 0)))
        server->serve(client);
    LIST_REMOVE(client, link);
    service_notify(server->service);
    if (kind == FROM_MACHINE)
        service_serve_machine(server->service, &client->conn);

    lease_release(client->lease);
    conn_close(&client->conn);
}

/* Only root, the group "airlock" and the server's own user can connect to the socket. That user is a person
 * only for a control server. */
static void run_local_client(void *server, int fd) {
    uid_t peer;
    Client client = {.server = server,
                     .conn.fd = fd,
                     .role = unix_peer_uid(fd, &peer) == 0 && (peer == 0 || peer == geteuid()) ? ROLE_OPERATOR
                                                                                               : ROLE_ADMIN};
    run_client(&client, false);
}

/* The oldest are closed, so that idle connections with no key cannot keep out a new client that has one. */
static void limit_unauthenticated(const Server *server) {
    size_t count = 0;
    const Client *client;
    LIST_FOREACH(client, &server->clients, link)
        if (client->role == ROLE_NOBODY && !client->key[0] && ++count >= MAX_UNAUTHENTICATED)
            shutdown(client->conn.fd, SHUT_RDWR);
}

static void run_remote_client(void *server, int fd) {
    Client client = {.server = server, .conn.fd = fd, .role = ROLE_NOBODY};
    tcp_tune(fd);
    limit_unauthenticated(server);
    run_client(&client, true);
}

static void accept_local(void *server) {
    _group_ FiberGroup clients = {};
    socket_serve(STARTUP_FD_LISTENER, &clients, MAX_CLIENTS, run_local_client, server);
}

static void accept_remote(void *server) {
    _group_ FiberGroup clients = {};
    socket_serve(STARTUP_FD_TCP, &clients, MAX_CLIENTS, run_remote_client, server);
}

void server_listen_on_socket(Server *server) {
    fiber_spawn(&server->tasks, accept_local, server);
}

/* A terminal must not outlast the session that opened it. A session can also be evicted by newer ones, which
 * is why this runs at an interval. */
static usec_t expire_console_sessions(void *context, usec_t now) {
    Server *server = context;
    console_tokens_expire(&server->console_tokens, now);
    server_disconnect_ended_sessions(server);
    return now + CONSOLE_EXPIRY_INTERVAL;
}

int server_listen_on_tcp(Server *server, Error *err) {
    if (server->listens_on_tcp)
        return 0;
    if (listen(STARTUP_FD_TCP, SOMAXCONN) < 0)
        return fail_errno(err, "cannot listen on the API's TCP port");
    server->listens_on_tcp = true;
    fiber_spawn(&server->tasks, accept_remote, server);
    expiry_timer_start(&server->console_expiry, &server->tasks, expire_console_sessions, server);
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

void server_disconnect_key(Server *server, const char *key) {
    if (!*key) /* a damaged row may have no id, and that would match every client with no key */
        return;
    console_tokens_end_key(&server->console_tokens, key);
    const Client *client;
    LIST_FOREACH(client, &server->clients, link)
        if (streq(client->key, key))
            shutdown(client->conn.fd, SHUT_RDWR);
}

void server_disconnect_ended_sessions(Server *server) {
    const Client *client;
    LIST_FOREACH(client, &server->clients, link)
        if (client->session[0] && !console_tokens_have_session(&server->console_tokens, client->session))
            shutdown(client->conn.fd, SHUT_RDWR);
}

static void put_host(Buf *out, const char *name_or_address) {
    buf_printf(out, strchr(name_or_address, ':') ? "[%s]" : "%s", name_or_address);
}

static void put_bound_address(Buf *out) {
    struct sockaddr_storage bound = {};
    Address address = {};
    getsockname(STARTUP_FD_TCP, (struct sockaddr *)&bound, &(socklen_t){sizeof(bound)});
    address_from_socket((struct sockaddr *)&bound, &address);
    AddressText written = address_format(&address);
    bool is_any = streq(written.text, "0.0.0.0") || streq(written.text, "::");
    put_host(out, is_any ? "127.0.0.1" : written.text);
}

void server_put_url(Buf *out, const Server *server) {
    const Config *config = service_config(server->service);
    buf_append(out, server->tls ? STR("https://") : STR("http://"));
    if (server->tls && config->tls_names.count > 0)
        put_host(out, config->tls_names.items[0]);
    else if (!server->tls || !config->tls_key || !server_tls_put_name(server->tls, out))
        put_bound_address(out);
    buf_printf(out, ":%u", server_tcp_port());
}

const char *server_port_domain(const Server *server) {
    const Config *config = service_config(server->service);
    return server->tls && !config->tls_key ? config_certified_port_domain(config) : config->port_domain.name;
}

uint16_t server_tcp_port(void) {
    return tcp_local_port(STARTUP_FD_TCP);
}
