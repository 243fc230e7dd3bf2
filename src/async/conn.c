#include "async/conn.h"

#include <limits.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include "async/fiber.h"
#include "async/socket.h"
#include "base/alloc.h"
#include "base/fd.h"

enum {
    READ_SIZE = 32 * KIB,
    SHORT_READ = 4 * KIB,
    TLS_RECORD = SSL3_RT_MAX_PLAIN_LENGTH,

    /* The kernel makes packets of up to this size, and fewer packets cost less. */
    BATCH_SIZE = 64 * KIB,
};
#define LINGER_TIME (2 * SEC)

/* What a session's BIO knows of its socket. */
typedef struct {
    int fd;
    bool is_batching;
    Buf unsent;  /* records that are to be sent together. Any that follow must wait behind them. */
    int failure; /* an errno. The kernel reports a reset only once, and later reads would see a clean end. */
} TlsSocket;

void conn_expect_traffic(Conn *conn) {
    conn->watcher = fd_watcher_new(conn->fd);
    if (!conn->tls)
        return;
    SSL_set_read_ahead(conn->tls, true);
    SSL_clear_mode(conn->tls, SSL_MODE_RELEASE_BUFFERS);
}

static bool seems_drained(const Conn *conn) {
    return conn->watcher && conn->is_drained && !(conn->tls && SSL_has_pending(conn->tls));
}

/* Fibers share OpenSSL's error queue, so another's errors would be taken for ours. Peeking is much cheaper
 * than clearing. */
static void forget_tls_errors(void) {
    if (ERR_peek_error())
        ERR_clear_error();
}

static int wait_for(Conn *conn, short events, usec_t deadline) {
    return conn->watcher && events == POLLIN ? fd_watcher_wait(conn->watcher, deadline)
                                             : fd_wait(conn->fd, events, deadline);
}

/* Waits for whatever OpenSSL needs after `result`. Returns 1 to try again, or 0 if the peer closed. */
static int tls_wait(Conn *conn, int result, usec_t deadline) {
    switch (SSL_get_error(conn->tls, result)) {
    case SSL_ERROR_WANT_READ:
        TRY(wait_for(conn, POLLIN, deadline));
        return 1;
    case SSL_ERROR_WANT_WRITE:
        TRY(fd_wait(conn->fd, POLLOUT, deadline));
        return 1;
    case SSL_ERROR_ZERO_RETURN:
        return 0;
    case SSL_ERROR_SYSCALL:
        return -ECONNRESET;
    default:
        return -EPROTO;
    }
}

/* As tls_wait(), after a plain call that returned `result`. */
static int socket_wait(Conn *conn, ssize_t result, short events, usec_t deadline) {
    if (result == 0)
        return 0;
    if (errno != EAGAIN && errno != EINTR)
        return negative_errno();
    TRY(wait_for(conn, events, deadline));
    return 1;
}

static int tls_read(Conn *conn, char *into, int size) {
    forget_tls_errors();
    return SSL_read(conn->tls, into, size);
}

static int tls_write(Conn *conn, Str bytes) {
    forget_tls_errors();
    return SSL_write(conn->tls, bytes.ptr, (int)MIN(bytes.len, INT_MAX));
}

/* Adds the records that have already come after a full one. A failure recurs in the next read. */
static int fill_batch(Conn *conn) {
    int total = TLS_RECORD;
    for (int n = TLS_RECORD; n == TLS_RECORD && total < BATCH_SIZE; total += n) {
        n = tls_read(conn, buf_reserve(&conn->in, TLS_RECORD), TLS_RECORD);
        if (n <= 0)
            break;
        buf_commit(&conn->in, (size_t)n);
    }
    return total;
}

int conn_fill(Conn *conn, usec_t deadline) {
    TRY(fiber_maybe_yield());
    if (seems_drained(conn))
        TRY(fd_watcher_wait(conn->watcher, deadline));
    conn->is_drained = false;
    for (;;) {
        char *into = buf_reserve(&conn->in, READ_SIZE);
        ssize_t n = conn->tls ? tls_read(conn, into, READ_SIZE) : recv(conn->fd, into, READ_SIZE, 0);
        if (n > 0) {
            buf_commit(&conn->in, (size_t)n);
            conn->is_drained = n < SHORT_READ;
            return conn->tls && n == TLS_RECORD ? fill_batch(conn) : (int)n;
        }
        int r = conn->tls ? tls_wait(conn, (int)n, deadline) : socket_wait(conn, n, POLLIN, deadline);
        if (r <= 0)
            return r;
    }
}

static int send_all(Conn *conn, Str bytes, usec_t deadline) {
    while (bytes.len > 0) {
        ssize_t n = send(conn->fd, bytes.ptr, bytes.len, MSG_NOSIGNAL);
        if (n > 0)
            bytes = str_skip(bytes, (size_t)n);
        else if (TRY(socket_wait(conn, n, POLLOUT, deadline)) == 0)
            return -EPIPE;
    }
    return 0;
}

/* The reading fiber may add a reply of OpenSSL's to `unsent` while this waits. */
static int send_batch(Conn *conn, Buf *unsent, usec_t deadline) {
    while (buf_len(unsent) > 0) {
        ssize_t n = send(conn->fd, buf_str(unsent).ptr, buf_len(unsent), MSG_NOSIGNAL);
        if (n > 0)
            buf_consume(unsent, (size_t)n);
        else if (TRY(socket_wait(conn, n, POLLOUT, deadline)) == 0)
            return -EPIPE;
    }
    return 0;
}

int conn_write(Conn *conn, Str bytes, usec_t deadline) {
    if (!conn->tls)
        return send_all(conn, bytes, deadline);
    TlsSocket *socket = BIO_get_data(SSL_get_rbio(conn->tls));
    while (bytes.len > 0) {
        socket->is_batching = bytes.len > TLS_RECORD;
        int n = tls_write(conn, bytes);
        socket->is_batching = false;
        if (n > 0)
            bytes = str_skip(bytes, (size_t)n);
        else if (TRY(tls_wait(conn, n, deadline)) == 0)
            return -EPIPE;
        if (bytes.len == 0 || buf_len(&socket->unsent) >= BATCH_SIZE)
            TRY(send_batch(conn, &socket->unsent, deadline));
    }
    return 0;
}

static int bio_result(BIO *bio, ssize_t n, int direction) {
    BIO_clear_retry_flags(bio);
    if (n < 0 && (errno == EAGAIN || errno == EINTR))
        BIO_set_flags(bio, direction | BIO_FLAGS_SHOULD_RETRY);
    return (int)n;
}

static int bio_read(BIO *bio, char *into, int size) {
    TlsSocket *socket = BIO_get_data(bio);
    errno = socket->failure;
    ssize_t n = socket->failure ? -1 : recv(socket->fd, into, (size_t)size, 0);
    if (n < 0 && errno != EAGAIN && errno != EINTR)
        socket->failure = errno;
    if (n == 0)
        BIO_set_flags(bio, BIO_FLAGS_IN_EOF);
    return bio_result(bio, n, BIO_FLAGS_READ);
}

static int bio_write(BIO *bio, const char *bytes, int size) {
    TlsSocket *socket = BIO_get_data(bio);
    if (!socket->is_batching && buf_len(&socket->unsent) == 0)
        return bio_result(bio, send(socket->fd, bytes, (size_t)size, MSG_NOSIGNAL), BIO_FLAGS_WRITE);
    if (buf_len(&socket->unsent) > 2 * BATCH_SIZE) { /* the peer asks for replies, and reads none */
        errno = ENOBUFS;
        return bio_result(bio, -1, BIO_FLAGS_WRITE);
    }
    buf_append(&socket->unsent, (Str){bytes, (size_t)size});
    return bio_result(bio, size, BIO_FLAGS_WRITE);
}

static int bio_destroy(BIO *bio) {
    TlsSocket *socket = BIO_get_data(bio);
    buf_free(&socket->unsent);
    free(socket);
    return 1;
}

static long bio_control(BIO *bio, int command, long number, void *pointer) {
    return command == BIO_CTRL_EOF ? BIO_test_flags(bio, BIO_FLAGS_IN_EOF) != 0 : command == BIO_CTRL_FLUSH;
}

/* OpenSSL's own socket BIO uses read() and write(), which are slower than recv() and send(). This one does
 * not own `fd`. */
static BIO *socket_bio_new(int fd) {
    static BIO_METHOD *method;
    if (!method && (method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "socket"))) {
        BIO_meth_set_read(method, bio_read);
        BIO_meth_set_write(method, bio_write);
        BIO_meth_set_ctrl(method, bio_control);
        BIO_meth_set_destroy(method, bio_destroy);
    }
    BIO *bio = method ? BIO_new(method) : NULL;
    if (!bio)
        return NULL;
    TlsSocket *socket = NEW(TlsSocket);
    socket->fd = fd;
    BIO_set_data(bio, socket);
    return bio;
}

int conn_start_tls(Conn *conn, SSL *tls, usec_t deadline) {
    conn->tls = tls;
    BIO *bio = tls ? socket_bio_new(conn->fd) : NULL;
    if (!bio)
        return -ENOMEM;
    SSL_set_bio(tls, bio, bio);
    for (;;) {
        ERR_clear_error();
        int result = SSL_do_handshake(tls);
        if (result == 1)
            return 0;
        if (TRY(tls_wait(conn, result, deadline)) == 0)
            return -ECONNRESET;
    }
}

void conn_shutdown_write(Conn *conn) {
    if (conn->tls && SSL_is_init_finished(conn->tls))
        SSL_shutdown(conn->tls);
    shutdown(conn->fd, SHUT_WR);
}

void conn_linger(Conn *conn) {
    conn_shutdown_write(conn);
    usec_t deadline = after(LINGER_TIME);
    while (clock_now() < deadline && conn_fill(conn, deadline) > 0)
        buf_clear(&conn->in);
}

bool conn_is_idle(Conn *conn) {
    char byte;
    if (buf_len(&conn->in) > 0)
        return false;
    if (seems_drained(conn) && fd_watcher_is_quiet(conn->watcher))
        return true;
    if (!conn->tls)
        return recv(conn->fd, &byte, 1, MSG_PEEK) < 0 && errno == EAGAIN;
    ERR_clear_error();
    return SSL_get_error(conn->tls, SSL_peek(conn->tls, &byte, 1)) == SSL_ERROR_WANT_READ;
}

int conn_wait_hangup(Conn *conn) {
    int n = buf_len(&conn->in) > 0 ? 1 : conn_fill(conn, NEVER);
    if (n > 0)
        return socket_wait_hangup(conn->fd);
    return n == -ECANCELED ? n : 0;
}

void conn_close(Conn *conn) {
    fd_watcher_free(conn->watcher);
    SSL_free(conn->tls);
    fd_close(&conn->fd);
    buf_free(&conn->in);
    *conn = CONN_CLOSED;
}
