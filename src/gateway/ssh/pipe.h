/* Carries data between a channel to the guest and one to the server, with each side's flow control holding
 * back the other. Nothing here yields. */
#pragma once

#include <libssh/callbacks.h>

#include "gateway/ssh/bridge.h"

enum {
    SSH_STDOUT,
    SSH_STDERR,
    SSH_STREAMS,
};

/* One of the two channels, with what its peer has sent. The caller sets the first two fields, and it must not
 * move. */
typedef struct SshEnd {
    SshBridge *bridge;
    SshLink *link;
    ssh_channel channel;
    struct ssh_channel_callbacks_struct callbacks;

    Buf input[SSH_STREAMS];
    size_t unread[SSH_STREAMS]; /* how much more libssh holds */
    bool has_eof, is_closed;    /* by the peer */
    bool has_stopped_reading;   /* the peer's stdout is a broken pipe */
    bool is_open, has_sent_eof, has_sent_close;

    bool wants_agent;
    char signal[16]; /* from the guest, one to send; from the server, the one that ended the command */
    bool has_exit_status, dumped_core;
    int exit_status;
    LIST_ENTRY(SshEnd) entry;
} SshEnd;

/* Starts to take what arrives on `channel`. The caller sets `is_open` once it is. */
void ssh_end_attach(SshEnd *end, ssh_channel channel);

/* Takes over from libssh whatever it holds, which invites the peer to send more. */
void ssh_end_read(SshEnd *end, int stream);

/* Whether `link` must not be read for now. A channel's two streams share one window, and libssh opens it
 * whenever either has room. So that alone does not hold back a command that writes to both. */
bool ssh_link_is_overfull(const SshLink *link);

/* Sends on as much as `to` has room for, and then the EOF. What `to` can no longer take is dropped. Returns
 * how many bytes that was. */
size_t ssh_end_pass(SshEnd *from, SshEnd *to);

/* Whether the peer has closed the channel or the connection. */
bool ssh_end_is_gone(const SshEnd *end);
bool ssh_end_is_drained(const SshEnd *end);

/* Closes our side, and drops whatever has come or still comes. */
void ssh_end_close(SshEnd *end);

/* Unless the peer has closed too, the channel stays libssh's until the connection ends. */
void ssh_end_free(SshEnd *end);
