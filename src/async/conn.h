/* A connected, non-blocking socket with a read buffer and, optionally, TLS. It owns its descriptor and its
 * TLS session. One fiber may read while another writes. */
#pragma once

#include <openssl/types.h>

#include "base/buf.h"
#include "base/clock.h"

typedef struct {
    int fd;
    SSL *tls;
    Buf in; /* received, and not yet consumed */
    struct FdWatcher *watcher;
    bool is_drained; /* the last read was short, so it is cheaper to wait first than to read */
} Conn;

#define CONN_CLOSED ((Conn){.fd = -1})

/* Saves system calls on a connection that will carry many messages. From then on, only conn_close() may close
 * its descriptor. */
void conn_expect_traffic(Conn *conn);

/* Appends to `in`. Returns how many bytes came, or 0 at the end of the stream. Yields. */
int conn_fill(Conn *conn, usec_t deadline);

/* Writes all of `bytes`. Yields. */
int conn_write(Conn *conn, Str bytes, usec_t deadline);

/* Takes over `tls`, which is in its connect or accept state, and completes the handshake. A TLS error is
 * -EPROTO, and tls_reason() says which. Yields. */
int conn_start_tls(Conn *conn, SSL *tls, usec_t deadline);

/* Tells the peer that nothing more will be written. */
void conn_shutdown_write(Conn *conn);

/* Does that, then reads and drops what the peer still sends, for up to two seconds. Closing with unread input
 * would reset the connection, and the peer might lose our reply. Yields. */
void conn_linger(Conn *conn);

/* Whether the peer has neither closed nor sent anything that is still unread. */
bool conn_is_idle(Conn *conn);

/* Returns 0 when the peer has closed. Whatever it sends first is left to be read. Yields. */
int conn_wait_hangup(Conn *conn);

void conn_close(Conn *conn);
#define _conn_ _cleanup_(conn_close)
