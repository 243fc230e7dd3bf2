/* What the handlers of PostgreSQL and MySQL share. Both protocols begin in the clear, and switch to TLS on
 * the same connection. After the sign-in, both are relayed, and only the start of each of the client's
 * messages is read. Everything here yields. */
#pragma once

#include "gateway/session.h"
#include "gateway/statement.h"

/* Waits until the connection's input has `count` bytes. Before TLS it reads no more than that, so that
 * nothing which came in the clear can pass for part of the TLS stream. -ECONNRESET if the peer closes first.
 */
int database_read(Conn *conn, size_t count, usec_t deadline);

/* Sends a step of the sign-in to the server, and frees `bytes`. It is not counted against the budget, which
 * would then show a password's length. So the caller counts whatever in it the guest chose. */
int database_send(Session *session, Conn *upstream, Buf *bytes, Error *err);

/* Appends the secret's value. */
int database_get_password(Session *session, Buf *out, Error *err);

/* The failure of a sign-in that the server has refused with `message`. `sent` is the password, if that went
 * as text. */
int database_fail_sign_in(const Session *session, Str message, Str sent, Error *err);

/* Writes it to the audit log, if a rule asks for that. */
int database_log_statement(Session *session, const Permit *permit, const Statement *statement, Error *err);

/* Sends `welcome` to the guest, and then relays until the connection ends. See Tunnel for `scan`. */
int database_relay(Session *session, Conn *upstream, Str welcome, int (*scan)(void *, bool, Str, Error *),
                   void *context, Error *err);

/* Sends the guest its last bytes, and waits briefly for it to close. */
void database_hang_up(Flow *flow, Str bytes);
