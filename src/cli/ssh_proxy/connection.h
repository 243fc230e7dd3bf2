/* One SSH connection, on stdin and stdout, and its channels: libssh on fibers.
 *
 * libssh reads its socket in almost every call, so any call could change what another fiber waits for. To
 * prevent that, it gets one end of a socket pair. The fiber that reads stdin puts bytes there and has libssh
 * take them all before it yields. So packets are handled in that one place, which then wakes the waiters. */
#pragma once

#define WITH_SERVER /* or libssh's headers leave out SFTP's server */

#include <libssh/callbacks.h>
#include <libssh/server.h>

#include "async/fiber.h"
#include "client/client.h"

/* libssh 0.11 deprecates some calls for which 0.10 has no replacement. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

DEFINE_CLEANUP(ssh_message, ssh_message_free)
#define _message_ _cleanup_(ssh_message_freep)

enum {
    SSH_MAX_CHANNELS = 256
};

typedef struct ProxyChannel ProxyChannel;

typedef struct {
    ssh_session session;
    ssh_event event;
    int inner; /* libssh's end of the pair, which it owns */
    Conn outer;
    bool has_ended;
    Cond changed;
    FiberGroup pumps, work;
    TAILQ_HEAD(, ProxyChannel) channels;
    size_t n_channels;
    LIST_HEAD(, Listener) listeners;

    /* From the login: the sandbox's id, the user, and the shell, which is "" if the image has none. */
    const char *sandbox, *user, *shell;
} ProxyConnection;

struct ProxyChannel {
    TAILQ_ENTRY(ProxyChannel) link;
    ProxyConnection *connection;
    ssh_channel channel;
    struct ssh_channel_callbacks_struct callbacks;
    struct ssh_counter_struct counter;
    bool has_eof, is_closed; /* by the client */
    uint32_t unread;

    /* How many whole SFTP packets are among the unread bytes, or -1 if one is too long. */
    int packets;
    bool is_plain; /* it does not carry SFTP, so they are not counted */

    bool is_started; /* a fiber serves it, and will free it */

    /* What the client has asked for, in a session. */
    bool is_resized;
    json_t *env, *terminal;
    char *command;
};

/* Starts the key exchange. Call connection_stop() even if this fails. */
int connection_start(ProxyConnection *connection, Error *err);

/* Marks it, and every channel, as closed. */
void connection_end(ProxyConnection *connection);

/* Gives the fibers in `work` a few seconds to finish, and frees everything. Yields. */
void connection_stop(ProxyConnection *connection);

/* Waits for anything to happen. Fails with -EPIPE once the connection has ended. Yields. */
int connection_wait(ProxyConnection *connection);

/* Opens one of the server's streams for SSH; `kind_and_query` is the end of its path. From then on
 * `client->conn` carries its bytes. Yields. */
int connection_open_stream(const ProxyConnection *connection, const char *kind_and_query, ApiClient *client,
                           Error *err);

/* Takes over `channel`. */
ProxyChannel *proxy_channel_new(ProxyConnection *connection, ssh_channel channel);
ProxyChannel *proxy_channel_find(const ProxyConnection *connection, ssh_channel channel);

/* Closes it too. */
void proxy_channel_free(ProxyChannel *channel);
DEFINE_CLEANUP(ProxyChannel *, proxy_channel_free)
#define _proxy_channel_ _cleanup_(proxy_channel_freep)

/* Appends all that the client has sent. Returns how many bytes, or 0 at the end. Yields. */
int proxy_channel_read(ProxyChannel *channel, Buf *out);

/* Waits until `size` bytes can be written at once. This and the next fail with -EPIPE once the client has
 * closed the channel. Both yield. */
int proxy_channel_await_room(ProxyChannel *channel, size_t size);
int proxy_channel_write(ProxyChannel *channel, bool is_stderr, Str bytes);
