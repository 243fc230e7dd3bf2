/* `airlock port`: forwards a local port to a guest, or prints a link to the guest's port. */
#include "async/relay.h"
#include "async/socket.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/common/print.h"
#include "client/client.h"
#include "config/config.h"

enum {
    MAX_CONNECTIONS = 256
};

static void forward(void *path, int fd) {
    _conn_ Conn local = {.fd = fd};
    _client_ ApiClient client = API_CLIENT_CLOSED;
    Error err;
    tcp_tune(fd);
    if (client_open_tunnel(&client, path, &err) < 0)
        log_line("%s", err.message);
    else
        relay_both_ways(&local, &client.conn, NULL);
}

static int listen_and_forward(const Args *args, const char *port_path, Error *err) {
    ListenAddress wanted = {};
    struct sockaddr_storage address;
    address_parse(STR("127.0.0.1"), &wanted.address);
    if (args_get(args, "listen"))
        TRY(listen_address_parse(str_from(args_get(args, "listen")), &wanted, err));
    _close_ int listener =
        tcp_bind((struct sockaddr *)&address, address_to_socket(&wanted.address, wanted.port, &address));
    if (listener < 0 || listen(listener, SOMAXCONN) < 0)
        return fail(err, -EIO, "cannot listen there: %s; give --listen another address", strerror(errno));

    printf(address_is_ipv4(&wanted.address) ? "%s:%u\n" : "[%s]:%u\n", address_format(&wanted.address).text,
           tcp_local_port(listener));
    fflush(stdout);
    _free_ char *path = xasprintf("%s/tunnel", port_path);
    _group_ FiberGroup connections = {};
    return socket_serve(listener, &connections, MAX_CONNECTIONS, forward, path);
}

static int port(const Args *args, Error *err) {
    _free_ char *sandbox = api_path("/v1/sandboxes/{}", args->operands.items[0]);
    _free_ char *path =
        api_path("/v1/sandboxes/{}/ports/{}", args->operands.items[0], args->operands.items[1]);
    TRY(port_parse(str_from(args->operands.items[1]), &(uint16_t){0}, err));
    if (!args_get(args, "url") && !args_get(args, "json")) {
        TRY(api_call("GET", sandbox, NULL, NULL, err));
        return listen_and_forward(args, path, err);
    }

    json_auto_t *access = NULL;
    TRY(api_call("GET", path, NULL, &access, err));
    if (args_get(args, "json"))
        print_json(access);
    else
        puts(json_text(access, "link"));
    return 0;
}

const CliCommand port_command = {
    .name = "port",
    .operands = "ID GUEST_PORT",
    .summary = "Forward a local port to a port in a sandbox, until interrupted",
    .example = "airlock port work 5432",
    .options = {(const Option[]){
        {"listen", 0, "ADDR", "the local address and port (default: a free port on 127.0.0.1)"},
        {"url", 0, NULL, "print a link through the server's HTTP proxy, instead of forwarding"},
        {"json", 0, NULL, "like --url, but print the URL and its token separately, as JSON"},
        {},
    }},
    .run = port,
};
