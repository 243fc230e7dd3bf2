#include "cli/ssh_proxy/forward.h"

#include <arpa/inet.h>

#include "base/alloc.h"
#include "base/log.h"

enum {
    MAX_LISTENERS = 256,
    GREETING_SIZE = 6,
};

typedef struct {
    ProxyChannel *channel;
    ApiClient client;
    FiberGroup directions;
    bool port_has_ended;
    char *address; /* these two are the listener's, for a connection from the sandbox */
    uint16_t port;
} Forward;

static void forward_free(Forward *forward) {
    fiber_group_stop(&forward->directions);
    client_close(&forward->client);
    if (forward->channel)
        proxy_channel_free(forward->channel);
    free(forward->address);
    free(forward);
}
DEFINE_CLEANUP(Forward *, forward_free)
#define _forward_ _cleanup_(forward_freep)

static Forward *forward_new(void) {
    Forward *forward = NEW(Forward);
    forward->client = API_CLIENT_CLOSED;
    return forward;
}

static void attach_channel(Forward *forward, ProxyConnection *connection, ssh_channel channel) {
    forward->channel = proxy_channel_new(connection, channel);
    forward->channel->is_started = forward->channel->is_plain = true;
}

static int send_to_sandbox(Forward *forward) {
    _buf_ Buf piece = {};
    for (; TRY(proxy_channel_read(forward->channel, &piece)); buf_clear(&piece))
        TRY(conn_write(&forward->client.conn, buf_str(&piece), NEVER));
    conn_shutdown_write(&forward->client.conn);

    while (!forward->channel->is_closed && !forward->port_has_ended)
        TRY(connection_wait(forward->channel->connection));
    return 0;
}

static void run_to_sandbox(void *argument) {
    Forward *forward = argument;
    send_to_sandbox(forward);
    fiber_group_cancel(&forward->directions);
}

/* If the client has closed the channel, the other direction may still have its last bytes to deliver. */
static void run_to_client(void *argument) {
    Forward *forward = argument;
    Conn *conn = &forward->client.conn;
    int n = 1;
    for (; buf_len(&conn->in) > 0 || (n = conn_fill(conn, NEVER)) > 0; buf_clear(&conn->in))
        if (proxy_channel_write(forward->channel, false, buf_str(&conn->in)) < 0)
            return;
    if (n < 0)
        fiber_group_cancel(&forward->directions);
    else if (!forward->channel->is_closed)
        ssh_channel_send_eof(forward->channel->channel);
    forward->port_has_ended = true;
    cond_broadcast(&forward->channel->connection->changed);
}

static void relay(Forward *forward) {
    fiber_spawn(&forward->directions, run_to_sandbox, forward);
    fiber_spawn(&forward->directions, run_to_client, forward);
    fiber_group_wait_below(&forward->directions, 1, NEVER);
}

static bool names_sandbox(const ProxyConnection *connection, const char *host) {
    struct in_addr address;
    if (inet_pton(AF_INET, host, &address) == 1)
        return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET || address.s_addr == INADDR_ANY;
    return strcasecmp(host, "localhost") == 0 || streq(host, "::1") || streq(host, "::") ||
           streq(host, connection->sandbox);
}

typedef struct {
    ProxyConnection *connection;
    ssh_message message;
} OpenRequest;

static int connect_to_port(const OpenRequest *request, ApiClient *client, Error *err) {
    const char *host = ssh_message_channel_request_open_destination(request->message);
    _free_ char *stream =
        xasprintf("connect?port=%d", ssh_message_channel_request_open_destination_port(request->message));
    if (!names_sandbox(request->connection, host))
        return fail(err, -EINVAL, "SSH forwards only to the sandbox's own ports; give localhost, not %.100s",
                    host);
    return connection_open_stream(request->connection, stream, client, err);
}

static void serve_direct(void *argument) {
    _free_ OpenRequest *request = argument;
    _message_ ssh_message message = request->message;
    _forward_ Forward *forward = forward_new();
    Error err;
    if (connect_to_port(request, &forward->client, &err) < 0) {
        log_line("%s", err.message);
        ssh_message_reply_default(message);
        return;
    }
    ssh_channel channel = ssh_message_channel_request_open_reply_accept(message);
    if (channel) {
        attach_channel(forward, request->connection, channel);
        relay(forward);
    }
}

void forward_to_sandbox(ProxyConnection *connection, ssh_message message) {
    OpenRequest *request = NEW(OpenRequest);
    *request = (OpenRequest){connection, message};
    fiber_spawn(&connection->work, serve_direct, request);
}

typedef struct Listener {
    LIST_ENTRY(Listener) link;
    ProxyConnection *connection;
    char *address; /* as the client gave it, since that is how it finds the forwarding again */
    uint16_t port;
    uint32_t pid; /* of the process that listens */
    ApiClient client;
    FiberGroup acceptor;
    bool is_cancelled;
} Listener;

static void listener_free(Listener *listener) {
    fiber_group_stop(&listener->acceptor);
    LIST_REMOVE(listener, link);
    client_close(&listener->client);
    free(listener->address);
    free(listener);
}
DEFINE_CLEANUP(Listener *, listener_free)

static int await_bytes(Listener *listener, size_t count, Error *err) {
    Conn *conn = &listener->client.conn;
    while (buf_len(&conn->in) < count) {
        int n = conn_fill(conn, NEVER);
        if (n <= 0)
            return client_connection_lost(n, err);
    }
    return 0;
}

/* The guest may say which port it got only if the choice was its own. */
static int start_listening(Listener *listener, Error *err) {
    _free_ char *stream = xasprintf("listen?port=%u", listener->port);
    TRY(connection_open_stream(listener->connection, stream, &listener->client, err));
    TRY(await_bytes(listener, GREETING_SIZE, err));
    Reader greeting = {.rest = buf_str(&listener->client.conn.in)};
    uint16_t port = read_u16(&greeting);
    listener->port = listener->port ?: port;
    listener->pid = read_u32(&greeting);
    buf_consume(&listener->client.conn.in, GREETING_SIZE);
    return 0;
}

static void serve_accepted(void *argument) {
    _forward_ Forward *forward = argument;
    int r;
    while ((r = ssh_channel_open_reverse_forward(forward->channel->channel, forward->address, forward->port,
                                                 "127.0.0.1", 0)) == SSH_AGAIN)
        if (connection_wait(forward->channel->connection) < 0)
            return;
    if (r == SSH_OK)
        relay(forward);
}

static int accept_connection(Listener *listener, Error *err) {
    ProxyConnection *connection = listener->connection;
    Conn *conn = &listener->client.conn;
    _forward_ Forward *forward = forward_new();
    _free_ char *stream = xasprintf("accept?port=%u&listener=%u", listener->port, listener->pid);
    TRY(await_bytes(listener, 1, err));
    buf_consume(&conn->in, 1);
    while (connection->n_channels >= SSH_MAX_CHANNELS)
        TRY(connection_wait(connection));

    ssh_channel channel;
    if (connection_open_stream(connection, stream, &forward->client, err) == 0 &&
        (channel = ssh_channel_new(connection->session))) {
        attach_channel(forward, connection, channel);
        forward->address = xstrdup(listener->address);
        forward->port = listener->port;
        fiber_spawn(&connection->work, serve_accepted, TAKE(forward));
    }
    int r = conn_write(conn, STR("-"), NEVER);
    return r < 0 ? client_connection_lost(r, err) : 0;
}

/* Listens again after a restart of the server. */
static void accept_connections(void *argument) {
    Listener *listener = argument;
    Error err = {};
    int r;
    do
        r = accept_connection(listener, &err);
    while (r == 0 || (r == -ECONNRESET && (r = client_reconnect(&listener->client, &err)) == 0 &&
                      (r = start_listening(listener, &err)) == 0));
    if (r != -ECANCELED && !listener->connection->has_ended)
        log_line("the sandbox's port %u is no longer forwarded: %s", listener->port, error_message(r, &err));
}

static void own_listener(void *argument) {
    _cleanup_(listener_freep) Listener *listener = argument;
    fiber_spawn(&listener->acceptor, accept_connections, listener);
    while (!listener->is_cancelled && connection_wait(listener->connection) == 0) {
    }
}

static int add_listener(ProxyConnection *connection, const char *address, uint16_t port, Error *err) {
    size_t count = 0;
    const Listener *other;
    LIST_FOREACH(other, &connection->listeners, link)
        count++;
    if (count == MAX_LISTENERS)
        return fail(err, -EMFILE, "one connection forwards at most %d ports; open another", MAX_LISTENERS);

    _cleanup_(listener_freep) Listener *listener = NEW(Listener);
    *listener = (Listener){
        .connection = connection, .address = xstrdup(address), .port = port, .client = API_CLIENT_CLOSED};
    LIST_INSERT_HEAD(&connection->listeners, listener, link);
    TRY(start_listening(listener, err));
    port = listener->port;
    fiber_spawn(&connection->work, own_listener, TAKE(listener));
    return port;
}

static int cancel_listener(ProxyConnection *connection, uint16_t port, Error *err) {
    Listener *listener;
    LIST_FOREACH(listener, &connection->listeners, link) {
        if (listener->port == port) {
            listener->is_cancelled = true;
            cond_broadcast(&connection->changed);
            return 0;
        }
    }
    return fail(err, -ENOENT, "the sandbox's port %u is not being forwarded", port);
}

void forward_from_sandbox(ProxyConnection *connection, ssh_message message) {
    uint16_t port = (uint16_t)ssh_message_global_request_port(message);
    Error err;
    int r = ssh_message_subtype(message) == SSH_GLOBAL_REQUEST_TCPIP_FORWARD
                ? add_listener(connection, ssh_message_global_request_address(message), port, &err)
                : cancel_listener(connection, port, &err);
    if (r < 0) {
        log_line("%s", err.message);
        ssh_message_reply_default(message);
    } else {
        ssh_message_global_request_reply_success(message, (uint16_t)r);
    }
}
