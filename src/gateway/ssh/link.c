#include "gateway/ssh/link.h"

#include <libssh/server.h>

#include "base/alloc.h"
#include "gateway/budget.h"

#define DISCONNECT_TIMEOUT (10 * SEC)

enum {
    FIRST_NUMBER = 1 << 15 /* above the gateway's real descriptors; libssh keeps only 16 bits */
};

/* By number. Those that are free are NULL. */
static ARRAY_OF(SshBuffers *) sockets;

int ssh_buffers_open(SshBuffers *socket) {
    size_t index = 0;
    while (index < sockets.count && sockets.items[index])
        index++;
    if (index == sockets.count)
        ARRAY_PUSH(&sockets, NULL);
    sockets.items[index] = socket;
    return socket->number = FIRST_NUMBER + (int)index;
}

void ssh_buffers_free(SshBuffers *socket) {
    if (socket->number)
        sockets.items[socket->number - FIRST_NUMBER] = NULL;
    buf_free(&socket->in);
    buf_free(&socket->out);
    socket->number = 0;
}

static SshBuffers *find_socket(int number) {
    if (number >= FIRST_NUMBER && (size_t)(number - FIRST_NUMBER) < sockets.count &&
        sockets.items[number - FIRST_NUMBER])
        return sockets.items[number - FIRST_NUMBER];
    errno = EBADF;
    return NULL;
}

/* libssh calls these in place of the C library's. */
int libssh_poll(struct pollfd *fds, nfds_t count, int timeout);
ssize_t libssh_recv(int number, void *into, size_t size, int flags);
ssize_t libssh_send(int number, const void *bytes, size_t size, int flags);
int libssh_checked_poll(struct pollfd *fds, nfds_t count, int timeout, size_t room);
ssize_t libssh_checked_recv(int number, void *into, size_t size, size_t room, int flags);
int libssh_close(int number);
int libssh_fcntl(int number, int command, ...);
int libssh_fcntl64(int number, int command, ...) __attribute__((alias("libssh_fcntl")));

int libssh_poll(struct pollfd *fds, nfds_t count, int timeout) {
    int ready = 0;
    FOR_EACH_OF(entry, fds, count) {
        SshBuffers *socket = find_socket(entry->fd);
        if (!socket)
            return -1;
        entry->revents = (short)(entry->events & (POLLOUT | (buf_len(&socket->in) > 0 ? POLLIN : 0)));
        socket->was_active |= entry->revents != 0;
        ready += entry->revents != 0;
    }
    return ready;
}

ssize_t libssh_recv(int number, void *into, size_t size, int flags) {
    SshBuffers *socket = find_socket(number);
    if (!socket)
        return -1;
    if (socket->fill && buf_len(&socket->in) == 0)
        socket->fill(socket);
    Str bytes = str_head(buf_str(&socket->in), size);
    memcpy(into, bytes.ptr, bytes.len);
    buf_consume(&socket->in, bytes.len);
    return (ssize_t)bytes.len;
}

ssize_t libssh_send(int number, const void *bytes, size_t size, int flags) {
    SshBuffers *socket = find_socket(number);
    if (!socket)
        return -1;
    buf_append(&socket->out, (Str){bytes, size});
    cond_broadcast(&socket->written);
    return (ssize_t)size;
}

/* Some distributions' compilers turn a call into one of these, which also knows the size of its target. */
int libssh_checked_poll(struct pollfd *fds, nfds_t count, int timeout, size_t room) {
    return libssh_poll(fds, MIN(count, room / sizeof(*fds)), timeout);
}

ssize_t libssh_checked_recv(int number, void *into, size_t size, size_t room, int flags) {
    return libssh_recv(number, into, MIN(size, room), flags);
}

/* The buffers stay until their owner frees them. */
int libssh_close(int number) {
    return find_socket(number) ? 0 : -1;
}

/* It only ever switches blocking on or off. */
int libssh_fcntl(int number, int command, ...) {
    return find_socket(number) ? 0 : -1;
}

/* This replaces libssh's own, which is the only way that a peer can lead it into the GSSAPI library. That is
 * not linked. */
int ssh_gssapi_handle_userauth(ssh_session session, const char *user, uint32_t count, ssh_string *mechanisms);

int ssh_gssapi_handle_userauth(ssh_session session, const char *user, uint32_t count,
                               ssh_string *mechanisms) {
    return SSH_ERROR;
}

void ssh_link_open(SshLink *link) {
    static bool is_initialized;
    is_initialized = is_initialized || ssh_init() == SSH_OK;
    if (!is_initialized || !(link->session = ssh_new()))
        abort();

    /* Without these, libssh would look up our own user and home. */
    ssh_options_set(link->session, SSH_OPTIONS_HOST, "peer");
    ssh_options_set(link->session, SSH_OPTIONS_USER, "airlock");
    ssh_options_set(link->session, SSH_OPTIONS_SSH_DIR, "/");
    ssh_options_set(link->session, SSH_OPTIONS_PROCESS_CONFIG, &(bool){false});
    ssh_options_set(link->session, SSH_OPTIONS_COMPRESSION, "no");
    ssh_set_blocking(link->session, false);
    ssh_buffers_open(&link->socket);
    conn_expect_traffic(link->conn);
}

static int fail_as_lost(const SshLink *link, int result, Error *err) {
    return link->metered ? fail_code(err, result, "the connection to the server was lost")
                         : fail(err, result, "the client has gone");
}

int ssh_link_receive(SshLink *link, usec_t deadline, Error *err) {
    int r = conn_fill(link->conn, deadline);
    if (r <= 0)
        return fail_as_lost(link, r == -ECANCELED || r == -ETIMEDOUT ? r : -ECONNRESET, err);
    TRY(link->metered ? budget_spend(link->metered, BUDGET_DOWNLOAD, buf_len(&link->conn->in), err) : 0);
    if (link->copy)
        buf_append(link->copy, buf_str(&link->conn->in));
    buf_move(&link->socket.in, &link->conn->in);
    return 0;
}

/* After each write, libssh keeps what follows until it has heard that the socket has room. */
static void flush_library(SshLink *link) {
    ssh_blocking_flush(link->session, 0);
    ssh_set_fd_towrite(link->session);
}

int ssh_link_send(SshLink *link, usec_t deadline, Error *err) {
    for (flush_library(link); buf_len(&link->socket.out) > 0; flush_library(link)) {
        buf_move(&link->sending, &link->socket.out);
        TRY(link->metered ? budget_spend(link->metered, BUDGET_UPLOAD, buf_len(&link->sending), err) : 0);
        int r = conn_write(link->conn, buf_str(&link->sending), deadline);
        if (r < 0)
            return fail_as_lost(link, r == -ECANCELED || r == -ETIMEDOUT ? r : -ECONNRESET, err);
        buf_clear(&link->sending);
    }
    return 0;
}

int ssh_link_step(SshLink *link, usec_t deadline, Error *err) {
    TRY(fiber_maybe_yield());
    TRY(ssh_link_send(link, deadline, err));
    if (ssh_link_has_failed(link) || clock_now() >= deadline)
        return fail_as_lost(link, clock_now() >= deadline ? -ETIMEDOUT : -ECONNRESET, err);
    bool was_active = link->socket.was_active;
    link->socket.was_active = false;
    return was_active ? 0 : ssh_link_receive(link, deadline, err);
}

ssh_message ssh_link_next_message(SshLink *link) {
    for (;;) {
        size_t before = buf_len(&link->socket.in);
        ssh_message message = ssh_message_get(link->session);
        if (message || buf_len(&link->socket.in) == 0 || buf_len(&link->socket.in) == before)
            return message;
    }
}

bool ssh_link_has_failed(const SshLink *link) {
    return ssh_get_status(link->session) & (SSH_CLOSED | SSH_CLOSED_ERROR);
}

/* A write that was cut short leaves `sending` full, and nothing can follow half a packet. */
void ssh_link_disconnect(SshLink *link, const char *reason) {
    if (!link->session || link->has_ended || ssh_link_has_failed(link) || buf_len(&link->sending) > 0)
        return;
    buf_clear(&link->socket.in);
    flush_library(link);
    ssh_session_set_disconnect_message(link->session, reason);
    ssh_disconnect(link->session);
    if ((!link->metered ||
         budget_spend(link->metered, BUDGET_UPLOAD, buf_len(&link->socket.out), NULL) == 0) &&
        conn_write(link->conn, buf_str(&link->socket.out), after(DISCONNECT_TIMEOUT)) == 0)
        conn_linger(link->conn);
}

void ssh_link_free(SshLink *link) {
    ssh_free(TAKE(link->session));
    ssh_buffers_free(&link->socket);
    buf_free(&link->sending);
}
