/* A connected, non-blocking socket with a read buffer and, optionally, TLS. One fiber may read while
 * another writes. */
#pragma once

#include <openssl/types.h>

#include "base/buf.h"
#include "base/clock.h"

typedef struct {
    int fd;
    SSL *tls;
    Buf in;
    struct FdWatcher *lookout;
    bool is_drained; /* probably, so waiting saves a read that would find nothing */
} Conn;

#define CONN_CLOSED ((Conn){.fd = -1})

/* Saves system calls, for one that will carry many messages. From then on only conn_close() may close it. */
void conn_expect_traffic(Conn *conn);

/* Appends to `in`. Returns how many bytes came, or 0 at the end of the stream. */
int conn_fill(Conn *conn, usec_t deadline);
int conn_write(Conn *conn, Str bytes, usec_t deadline);

/* Takes over `tls`, which is in its connect or accept state, and completes the handshake. A fault of
 * TLS is -EPROTO, with the reason on OpenSSL's error queue. */
int conn_start_tls(Conn *conn, SSL *tls, usec_t deadline);

/* Tells the peer that nothing more will be written. */
void conn_shutdown_write(Conn *conn);

/* Finishes, then reads and drops what the peer still sends. Closing with unread input would reset the
 * connection, and could destroy the reply on its way. */
void conn_linger(Conn *conn);

/* Whether the peer has neither closed nor sent anything that is still unread. */
bool conn_is_idle(Conn *conn);

/* Returns 0 when the peer has closed. Whatever it sends first is left to be read. */
int conn_wait_hangup(Conn *conn);

void conn_close(Conn *conn);
#define _conn_ _cleanup_(conn_close)
