/* The program airlock-ssh-proxy: an SSH server for one connection, which OpenSSH starts as its ProxyCommand.
 * It is a program of its own so that nothing else has to load libssh.
 *
 * SSH ends here, on the user's machine. Each thing that the client asks for becomes a request to the API,
 * which is authorised and logged like any other. So an image needs no sshd, and a guest never speaks SSH to
 * the client. That matters because a client trusts its server: one with ForwardAgent or ForwardX11 in its
 * settings would open those to whoever asked. This server never asks. */
#include <libgen.h>
#include <signal.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/signals.h"
#include "cli/ssh.h"
#include "cli/ssh_proxy/forward.h"
#include "cli/ssh_proxy/sftp.h"
#include "cli/ssh_proxy/shell.h"

typedef struct {
    ProxyConnection connection;
    const char *sandbox; /* as the user named it */
    json_t *login;
    FiberGroup requests;
    int result;
    Error err;
} Proxy;

/* Whoever can start this program has the caller's key already, so the first attempt decides, whatever its
 * method. That is "none", so a client never gets as far as offering keys. */
static int log_in(Proxy *proxy, ssh_message message, Error *err) {
    const char *user = ssh_message_auth_user(message);
    _free_ char *path = api_path("/v1/sandboxes/{}/ssh", proxy->sandbox);
    if (proxy->login)
        return 0;
    TRY(api_call(
        "POST", path,
        json_pack("{so*}", "user", streq(user, SSH_DEFAULT_USER) ? NULL : json_lossy(str_from(user))),
        &proxy->login, err));
    proxy->connection.sandbox = json_text(proxy->login, "id");
    proxy->connection.user = json_text(proxy->login, "user");
    proxy->connection.shell = json_text(proxy->login, "shell");
    ssh_message_auth_reply_success(message, false);
    return 0;
}

/* Consumes `message`. */
static void open_channel(ProxyConnection *connection, ssh_message message) {
    _message_ ssh_message owned = message;
    int kind = connection->n_channels < SSH_MAX_CHANNELS ? ssh_message_subtype(message) : SSH_CHANNEL_UNKNOWN;
    ssh_channel channel;
    if (kind == SSH_CHANNEL_DIRECT_TCPIP)
        forward_to_sandbox(connection, TAKE(owned));
    else if (kind != SSH_CHANNEL_SESSION)
        ssh_message_reply_default(message);
    else if ((channel = ssh_message_channel_request_open_reply_accept(message)))
        proxy_channel_new(connection, channel);
}

/* A client with no terminal of its own sends a size of zero. */
static void set_size(ProxyChannel *channel, ssh_message message) {
    int rows = ssh_message_channel_request_pty_height(message);
    int columns = ssh_message_channel_request_pty_width(message);
    json_decref(channel->terminal);
    channel->terminal = rows > 0 && columns > 0 ? json_pack("{si, si}", "rows", MIN(rows, UINT16_MAX),
                                                            "columns", MIN(columns, UINT16_MAX))
                                                : json_object();
}

/* A SendEnv that was meant for other hosts must not carry a secret into a sandbox, so only these pass. */
static bool set_variable(ProxyChannel *channel, const char *name, const char *value) {
    if (channel->is_started ||
        !(streq(name, "TERM") || streq(name, "COLORTERM") || streq(name, "GIT_PROTOCOL")))
        return false;
    if (*value)
        json_object_set_new(channel->env, name, json_sanitized(str_from(value)));
    return true;
}

static bool start(ProxyChannel *channel, void (*serve)(void *), const char *command) {
    if (channel->is_started)
        return false;
    channel->is_started = true;
    channel->is_plain = serve != sftp_serve;
    channel->command = command ? xstrdup(command) : NULL;
    fiber_spawn(&channel->connection->work, serve, channel);
    return true;
}

static bool grant(ProxyChannel *channel, ssh_message message) {
    switch (ssh_message_subtype(message)) {
    case SSH_CHANNEL_REQUEST_PTY:
        if (!set_variable(channel, "TERM", ssh_message_channel_request_pty_term(message)))
            return false;
        set_size(channel, message);
        return true;
    case SSH_CHANNEL_REQUEST_WINDOW_CHANGE:
        if ((channel->is_resized = channel->terminal))
            set_size(channel, message);
        cond_broadcast(&channel->connection->changed);
        return channel->is_resized;
    case SSH_CHANNEL_REQUEST_ENV:
        return set_variable(channel, ssh_message_channel_request_env_name(message),
                            ssh_message_channel_request_env_value(message));
    case SSH_CHANNEL_REQUEST_SHELL:
        return start(channel, shell_serve, NULL);
    case SSH_CHANNEL_REQUEST_EXEC:
        return start(channel, shell_serve, ssh_message_channel_request_command(message));
    case SSH_CHANNEL_REQUEST_SUBSYSTEM:
        return streq(ssh_message_channel_request_subsystem(message), "sftp") &&
               start(channel, sftp_serve, NULL);
    default:
        return false;
    }
}

static void answer_channel_request(ProxyConnection *connection, ssh_message message) {
    ProxyChannel *channel = proxy_channel_find(connection, ssh_message_channel_request_channel(message));
    if (channel && grant(channel, message))
        ssh_message_channel_request_reply_success(message);
    else if (channel)
        ssh_message_reply_default(message);
}

/* Consumes `message`. */
static int handle_message(Proxy *proxy, ssh_message message, Error *err) {
    _message_ ssh_message owned = message;
    int type = ssh_message_type(message);
    if (type == SSH_REQUEST_AUTH)
        return log_in(proxy, message, err);
    if (type == SSH_REQUEST_CHANNEL_OPEN && proxy->login)
        open_channel(&proxy->connection, TAKE(owned));
    else if (type == SSH_REQUEST_CHANNEL)
        answer_channel_request(&proxy->connection, message);
    else if (type == SSH_REQUEST_GLOBAL && proxy->login)
        forward_from_sandbox(&proxy->connection, message);
    else
        ssh_message_reply_default(message); /* which grants the request for a service */
    return 0;
}

/* The others belong to fibers, which free them. */
static void free_unused_sessions(ProxyConnection *connection) {
    FOR_EACH_SAFE(channel, &connection->channels, link)
        if (channel->is_closed && !channel->is_started)
            proxy_channel_free(channel);
}

static void serve_requests(void *argument) {
    Proxy *proxy = argument;
    ProxyConnection *connection = &proxy->connection;
    do {
        for (ssh_message message; proxy->result == 0 && (message = ssh_message_get(connection->session));)
            proxy->result = handle_message(proxy, message, &proxy->err);
        free_unused_sessions(connection);
    } while (proxy->result == 0 && connection_wait(connection) == 0);
    connection_end(connection);
}

/* OpenSSH ends its ProxyCommand with SIGHUP. */
static void end_on_signal(void *connection) {
    _close_ int signals = SIGNALS_OPEN(SIGHUP, SIGINT, SIGTERM);
    if (fd_wait(signals, POLLIN, NEVER) == 0)
        connection_end(connection);
}

static int serve(void *argument) {
    Proxy *proxy = argument;
    if ((proxy->result = connection_start(&proxy->connection, &proxy->err)) == 0) {
        fiber_spawn(&proxy->requests, end_on_signal, &proxy->connection);
        fiber_spawn(&proxy->requests, serve_requests, proxy);
        while (connection_wait(&proxy->connection) == 0) {
        }
    }
    fiber_group_stop(&proxy->requests);
    connection_stop(&proxy->connection);
    json_decref(proxy->login);
    return proxy->result == -ECANCELED ? 0 : proxy->result;
}

int main(int argc, char **argv) {
    /* To start a server, client/autostart.c runs the present program again, with a role. */
    if (argc == 3 && streq(argv[1], "role")) {
        _free_ char *self = realpath("/proc/self/exe", NULL),
                    *program = xasprintf("%s/airlock", self ? dirname(self) : "");
        execv(program, argv);
    }
    if (argc != 2) {
        log_line("this program is started by `airlock ssh-proxy`");
        return EXIT_FAILURE;
    }
    signal(SIGPIPE, SIG_IGN);
    json_setup();
    Proxy proxy = {.sandbox = argv[1]};
    int r = fiber_main(serve, &proxy);
    if (r < 0)
        log_line("%s", error_message(r, &proxy.err));
    return r < 0;
}
