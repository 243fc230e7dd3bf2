#include "gateway/database.h"

#include "gateway/budget.h"
#include "gateway/tunnel.h"

#define HANG_UP_TIMEOUT (10 * SEC)

static int read_plain(Conn *conn, size_t count, usec_t deadline) {
    ssize_t n;
    while ((n = recv(conn->fd, buf_reserve(&conn->in, count), count, 0)) < 0 && errno == EAGAIN)
        TRY(fd_wait(conn->fd, POLLIN, deadline));
    if (n < 0)
        return negative_errno();
    buf_commit(&conn->in, (size_t)n);
    return (int)n;
}

int database_read(Conn *conn, size_t count, usec_t deadline) {
    TRY(fiber_maybe_yield());
    while (buf_len(&conn->in) < count)
        if (TRY(conn->tls ? conn_fill(conn, deadline)
                          : read_plain(conn, count - buf_len(&conn->in), deadline)) == 0)
            return -ECONNRESET;
    return 0;
}

/* A secret that is withdrawn cancels the fiber, so that is checked last. */
int database_send(Session *session, Conn *upstream, Buf *bytes, Error *err) {
    TRY(budget_check(session->flow->gateway, BUDGET_UPLOAD, 0, err));
    int r = fiber_maybe_yield() ?: conn_write(upstream, buf_str(bytes), after(SIGN_IN_TIMEOUT));
    buf_free(bytes);
    return r < 0 ? fail_code(err, r, "cannot sign in to %s", session->flow->host.name) : 0;
}

int database_get_password(Session *session, Buf *out, Error *err) {
    const Credential *secret;
    TRY(session_get_secret(session, &secret, err));
    buf_append(out, str_from(secret->value));
    return 0;
}

int database_fail_sign_in(const Session *session, Str message, Str sent, Error *err) {
    if (sent.len > 0 && memmem(message.ptr, message.len, sent.ptr, sent.len))
        message = STR("its reason quotes the password, and is not shown");
    return fail(err, -ECONNREFUSED, "%s refused the sign-in: %.*s", session->flow->host.name,
                (int)MIN(message.len, 400), message.ptr);
}

int database_log_statement(Session *session, const Permit *permit, const Statement *statement, Error *err) {
    if (!session->logs_statements || !statement->is_present)
        return 0;
    AuditRecord record = flow_begin_record(session->flow, "statement");
    audit_record_text(&record, "user", str_from(session->user));
    audit_record_text(&record, "database", str_from(permit->text ?: "*"));
    audit_record_statement(&record, "statement", statement->text, statement->is_cut);
    return flow_write_record(session->flow, &record, err);
}

int database_relay(Session *session, Conn *upstream, Str welcome, int (*scan)(void *, bool, Str, Error *),
                   void *context, Error *err) {
    Flow *flow = session->flow;
    TRY(budget_spend(flow->gateway, BUDGET_DOWNLOAD, welcome.len, err));
    if (conn_write(&flow->guest, welcome, after(SIGN_IN_TIMEOUT)) < 0)
        return fail(err, -ECANCELED, "the client has gone");
    conn_expect_traffic(&flow->guest);
    conn_expect_traffic(upstream);
    return tunnel_run(&(Tunnel){flow, .scan = scan, .context = context}, upstream, err);
}

void database_hang_up(Flow *flow, Str bytes) {
    upstream_pool_close(&flow->upstreams);
    conn_write(&flow->guest, bytes, after(HANG_UP_TIMEOUT));
    conn_linger(&flow->guest);
}
