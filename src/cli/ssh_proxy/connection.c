#include "cli/ssh_proxy/connection.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "async/socket.h"
#include "base/alloc.h"
#include "base/fs.h"
#include "cli/common/stdio.h"
#include "protocol/file_calls.h"

#define HANGUP_TIME (5 * SEC)

enum {
    INPUT_PIECE = 64 * KIB /* fits in the empty socket pair */
};

DEFINE_CLEANUP(ssh_bind, ssh_bind_free)

void connection_end(ProxyConnection *connection) {
    ProxyChannel *channel;
    connection->has_ended = true;
    TAILQ_FOREACH(channel, &connection->channels, link)
        channel->is_closed = channel->has_eof = true;
    cond_broadcast(&connection->changed);
}

int connection_wait(ProxyConnection *connection) {
    return connection->has_ended ? -EPIPE : cond_wait(&connection->changed, NEVER);
}

/* Has libssh handle all of its input, and send what it has held back. */
static int handle_packets(ProxyConnection *connection) {
    for (int unread = 1; unread > 0;) {
        if (ssh_event_dopoll(connection->event, 0) == SSH_ERROR ||
            ssh_get_status(connection->session) & (SSH_CLOSED | SSH_CLOSED_ERROR) ||
            ioctl(connection->inner, FIONREAD, &unread) < 0)
            return -EPIPE;
    }
    cond_broadcast(&connection->changed);
    return 0;
}

static void pump_input(void *argument) {
    ProxyConnection *connection = argument;
    _buf_ Buf piece = {};
    while (stdio_read(STDIN_FILENO, INPUT_PIECE, &piece) > 0 &&
           write_all(connection->outer.fd, buf_str(&piece)) == 0 && handle_packets(connection) == 0)
        buf_clear(&piece);
    connection_end(connection);
}

static void pump_output(void *argument) {
    ProxyConnection *connection = argument;
    Conn *outer = &connection->outer;
    while (conn_fill(outer, NEVER) > 0 && stdio_write(STDOUT_FILENO, buf_str(&outer->in)) == 0 &&
           handle_packets(connection) == 0)
        buf_clear(&outer->in);
    connection_end(connection);
}

/* The client has started this program itself, and holds the other ends of its pipes. So the host key proves
 * nothing, and a new one serves. */
static int accept_client(ProxyConnection *connection, Error *err) {
    _cleanup_(ssh_bind_freep) ssh_bind server = ssh_bind_new();
    ssh_key key;
    if (!server || ssh_pki_generate(SSH_KEYTYPE_ED25519, 0, &key) != SSH_OK)
        return fail(err, -EIO, "cannot make a host key for SSH");
    if (ssh_bind_options_set(server, SSH_BIND_OPTIONS_IMPORT_KEY, key) != SSH_OK ||
        ssh_bind_options_set(server, SSH_BIND_OPTIONS_PROCESS_CONFIG, &(bool){false}) != SSH_OK ||
        ssh_bind_accept_fd(server, connection->session, connection->inner) != SSH_OK)
        return fail(err, -EIO, "cannot start SSH: %s", ssh_get_error(server));
    return 0;
}

int connection_start(ProxyConnection *connection, Error *err) {
    int pair[2];
    *connection = (ProxyConnection){.session = ssh_new(), .event = ssh_event_new(), .outer = CONN_CLOSED};
    TAILQ_INIT(&connection->channels);
    if (!connection->session || !connection->event || unix_pair(pair) < 0)
        return fail_errno(err, "cannot start SSH");
    connection->inner = pair[0];
    connection->outer.fd = pair[1];
    TRY(accept_client(connection, err));

    ssh_set_blocking(connection->session, false);
    if (ssh_handle_key_exchange(connection->session) == SSH_ERROR ||
        ssh_event_add_session(connection->event, connection->session) != SSH_OK)
        return fail(err, -EIO, "cannot start SSH: %s", ssh_get_error(connection->session));
    fiber_spawn(&connection->pumps, pump_input, connection);
    fiber_spawn(&connection->pumps, pump_output, connection);
    return 0;
}

void connection_stop(ProxyConnection *connection) {
    connection_end(connection);
    fiber_group_stop(&connection->pumps);
    fiber_group_wait_below(&connection->work, 1, after(HANGUP_TIME));
    fiber_group_stop(&connection->work);
    FOR_EACH_SAFE(channel, &connection->channels, link)
        proxy_channel_free(channel);
    ssh_event_remove_session(connection->event, connection->session);
    ssh_event_free(connection->event);
    ssh_free(connection->session);
    conn_close(&connection->outer);
}

int connection_open_stream(const ProxyConnection *connection, const char *kind_and_query, ApiClient *client,
                           Error *err) {
    _free_ char *base = api_path("/v1/sandboxes/{}/ssh", connection->sandbox),
                *path = xasprintf("%s/%s", base, kind_and_query);
    return client_open_tunnel(client, path, err);
}

static int count_packets(Str bytes) {
    Reader reader = {.rest = bytes};
    for (int count = 0;; count++) {
        uint32_t length = read_u32(&reader);
        if (length > FILE_CALL_MAX_DATA + KIB)
            return -1;
        read_bytes(&reader, length);
        if (reader.failed)
            return count;
    }
}

/* Sees all the unread bytes, and leaves them in libssh, whose window then holds the client back. */
static int on_data(ssh_session session, ssh_channel raw, void *data, uint32_t length, int is_stderr,
                   void *argument) {
    ProxyChannel *channel = argument;
    if (is_stderr)
        return (int)length;
    channel->unread = length;
    if (!channel->is_plain)
        channel->packets = count_packets((Str){data, length});
    return 0;
}

static void on_eof(ssh_session session, ssh_channel raw, void *channel) {
    ((ProxyChannel *)channel)->has_eof = true;
}

static void on_close(ssh_session session, ssh_channel raw, void *argument) {
    ProxyChannel *channel = argument;
    channel->is_closed = channel->has_eof = true;
}

ProxyChannel *proxy_channel_new(ProxyConnection *connection, ssh_channel raw) {
    ProxyChannel *channel = NEW(ProxyChannel);
    *channel = (ProxyChannel){
        .connection = connection,
        .channel = raw,
        .has_eof = connection->has_ended,
        .is_closed = connection->has_ended,
        .callbacks = {.size = sizeof(channel->callbacks),
                      .userdata = channel,
                      .channel_data_function = on_data,
                      .channel_eof_function = on_eof,
                      .channel_close_function = on_close},
        .env = json_object(),
    };
    ssh_set_channel_callbacks(raw, &channel->callbacks);
    ssh_channel_set_counter(raw, &channel->counter);
    TAILQ_INSERT_TAIL(&connection->channels, channel, link);
    connection->n_channels++;
    return channel;
}

ProxyChannel *proxy_channel_find(const ProxyConnection *connection, ssh_channel raw) {
    ProxyChannel *channel;
    TAILQ_FOREACH(channel, &connection->channels, link)
        if (channel->channel == raw)
            return channel;
    return NULL;
}

/* libssh keeps its own part until the client has closed the channel too. */
void proxy_channel_free(ProxyChannel *channel) {
    /* Closing would send this first, and then give up if it had to be queued. */
    if (!channel->connection->has_ended && (channel->is_closed || ssh_channel_is_open(channel->channel)))
        ssh_channel_send_eof(channel->channel);
    ssh_remove_channel_callbacks(channel->channel, &channel->callbacks);
    ssh_channel_set_counter(channel->channel, NULL);
    ssh_channel_free(channel->channel);
    TAILQ_REMOVE(&channel->connection->channels, channel, link);
    channel->connection->n_channels--;
    cond_broadcast(&channel->connection->changed);
    json_decref(channel->env);
    json_decref(channel->terminal);
    free(channel->command);
    free(channel);
}

/* libssh reopens the window after every read, so to leave bytes unread would let them pile up. */
int proxy_channel_read(ProxyChannel *channel, Buf *out) {
    while (channel->unread == 0 && !channel->has_eof)
        TRY(cond_wait(&channel->connection->changed, NEVER));
    if (channel->unread == 0)
        return 0;
    int n =
        ssh_channel_read_nonblocking(channel->channel, buf_reserve(out, channel->unread), channel->unread, 0);
    if (n <= 0)
        return -EPIPE;
    buf_commit(out, (size_t)n);
    channel->unread -= (uint32_t)n;
    return n;
}

int proxy_channel_await_room(ProxyChannel *channel, size_t size) {
    ProxyConnection *connection = channel->connection;
    while (!channel->is_closed && (ssh_channel_window_size(channel->channel) < size ||
                                   ssh_get_status(connection->session) & SSH_WRITE_PENDING))
        TRY(connection_wait(connection));
    return channel->is_closed ? -EPIPE : 0;
}

int proxy_channel_write(ProxyChannel *channel, bool is_stderr, Str bytes) {
    while (bytes.len > 0) {
        TRY(proxy_channel_await_room(channel, 1));
        int n = (is_stderr ? ssh_channel_write_stderr : ssh_channel_write)(channel->channel, bytes.ptr,
                                                                           (uint32_t)bytes.len);
        if (n < 0)
            return -EPIPE;
        if (n == 0) /* the keys are being renewed */
            TRY(connection_wait(channel->connection));
        bytes = str_skip(bytes, (size_t)n);
    }
    return 0;
}
