/* One SSH connection of the gateway, to the guest or to the server: a libssh session over a Conn.
 *
 * libssh wants a descriptor, and does its own I/O on it. Here it gets a number that stands for two buffers,
 * and its calls to poll(), recv() and send() come to this module (see scripts/adapt-libssh). So libssh never
 * waits, the budget counts each byte before it leaves, and the gateway can answer libssh's questions to an
 * agent. */
#pragma once

#include <libssh/libssh.h>

#include "gateway/flow.h"

DEFINE_CLEANUP(ssh_key, ssh_key_free)
DEFINE_CLEANUP(ssh_message, ssh_message_free)

/* What libssh takes for a socket. Zero is the state before it is opened, and it must not move after that. */
typedef struct SshBuffers {
    int number;
    Buf in, out;
    bool was_active; /* libssh has read, or been told that it can write */
    Cond written;

    /* If set, called when libssh reads and `in` is empty. It may yield. */
    void (*fill)(struct SshBuffers *socket);
} SshBuffers;

/* Returns the number to give libssh. */
int ssh_buffers_open(SshBuffers *socket);
void ssh_buffers_free(SshBuffers *socket);

/* The caller sets the first two fields, and then calls ssh_link_open(). */
typedef struct {
    Conn *conn;
    Gateway *metered; /* whose budget it counts against, or NULL */
    ssh_session session;
    SshBuffers socket;
    Buf sending;
    Buf *copy; /* if set, gets a copy of what is received */
    bool has_ended;
} SshLink;

/* Makes a session that does not block, and reads no settings. */
void ssh_link_open(SshLink *link);

/* Waits for bytes, and leaves them for libssh. -ECONNRESET at the end of the stream. Yields. */
int ssh_link_receive(SshLink *link, usec_t deadline, Error *err);

/* Sends all that libssh has written. Yields. */
int ssh_link_send(SshLink *link, usec_t deadline, Error *err);

/* For a link that one fiber has to itself, after a call to libssh that has to be made again. Yields. */
int ssh_link_step(SshLink *link, usec_t deadline, Error *err);

/* Has libssh process what has been received, which runs the channels' callbacks. Returns the next of the
 * peer's requests, which the caller frees, or NULL once there is no more input. */
ssh_message ssh_link_next_message(SshLink *link);

/* Whether the peer has disconnected, or broken the protocol. */
bool ssh_link_has_failed(const SshLink *link);

/* How many bytes have yet to be sent. */
static inline size_t ssh_link_backlog(const SshLink *link) {
    return buf_len(&link->socket.out) + buf_len(&link->sending);
}

/* Tells the peer why the connection ends, if it can still be told. This frees the session's channels. Yields.
 */
void ssh_link_disconnect(SshLink *link, const char *reason);

/* Frees the session with its channels, and leaves the Conn open. */
void ssh_link_free(SshLink *link);
