/* The guest is never asked for a password. Its startup message goes to the real server, the gateway answers
 * that server's challenge, and the guest is told that it has signed in. The protocol has no way to sign in
 * again.
 *
 * To cancel a statement, a client opens another connection, and sends the key that it was given. That is
 * passed on only if it is the key of a connection that this gateway has open. */
#include "gateway/postgres/proxy.h"

#include "crypto/primitives.h"
#include "gateway/budget.h"
#include "gateway/postgres/client.h"
#include "gateway/postgres/messages.h"

#define SQLSTATE_REFUSED "42501" /* insufficient_privilege */
#define SQLSTATE_FAILED "08006"  /* connection_failure */

enum {
    MAX_NEGOTIATIONS = 2 /* GSSAPI, and then TLS */
};

typedef struct PgProxy {
    Session session;
    Permit permit;
    PgClient client;
    PgScanner scanner;
    bool can_be_told; /* the guest is waiting for the answer to its startup message */
    LIST_ENTRY(PgProxy) link;
} PgProxy;

static LIST_HEAD(, PgProxy) signed_in;

static int accept_tls(Flow *flow, Error *err) {
    return tls_accept_database_guest(&flow->gateway->tls, &flow->gateway->vault, &flow->guest, &flow->host,
                                     err);
}

/* Returns the version or the request that it begins with. */
static int read_first_message(Conn *guest, Buf *body, usec_t deadline, Error *err) {
    if (database_read(guest, 4, deadline) < 0)
        return fail(err, -ECANCELED, "the client has gone");
    uint32_t size = read_u32(&(Reader){.rest = buf_str(&guest->in)});
    if (size < 8 || size > PG_MAX_STARTUP)
        return fail(err, -EACCES,
                    "a secret for PostgreSQL goes to that port, and the client speaks something else");
    if (database_read(guest, size, deadline) < 0)
        return fail(err, -ECANCELED, "the client has gone");
    buf_clear(body);
    buf_append(body, str_skip(str_head(buf_str(&guest->in), size), 4));
    buf_consume(&guest->in, size);
    return (int)MIN(read_u32(&(Reader){.rest = buf_str(body)}), INT32_MAX);
}

/* Starts TLS if the client wants it. Returns 1 if `body` is then a request to cancel, and 0 for a startup
 * message. */
static int negotiate(Flow *flow, Buf *body, Error *err) {
    Conn *guest = &flow->guest;
    usec_t deadline = after(SIGN_IN_TIMEOUT);
    char first;
    if (fd_wait(guest->fd, POLLIN, deadline) == 0 && recv(guest->fd, &first, 1, MSG_PEEK) == 1 &&
        first == SSL3_RT_HANDSHAKE)
        TRY(accept_tls(flow, err));
    for (unsigned count = 0;; count++) {
        int code = TRY(read_first_message(guest, body, deadline, err));
        if (guest->tls || count == MAX_NEGOTIATIONS || (code != PG_SSL_REQUEST && code != PG_GSSENC_REQUEST))
            return code == PG_CANCEL_REQUEST;
        if (conn_write(guest, code == PG_SSL_REQUEST ? STR("S") : STR("N"), deadline) < 0)
            return fail(err, -ECANCELED, "the client has gone");
        if (code == PG_SSL_REQUEST)
            TRY(accept_tls(flow, err));
    }
}

/* The error follows an AuthenticationOk, as it does for a missing database. Or libpq would try again without
 * TLS. */
static void tell_guest(Flow *flow, const char *sqlstate, const Error *why) {
    _buf_ Buf out = {};
    pg_put_message(&out, 'R', STR("\0\0\0\0"));
    pg_put_error(&out, sqlstate, why->message);
    database_hang_up(flow, buf_str(&out));
}

static const PgProxy *find_by_key(const Flow *flow, Str key) {
    const PgProxy *other;
    LIST_FOREACH(other, &signed_in, link)
        if (other->session.flow->port == flow->port &&
            streq(other->session.flow->host.name, flow->host.name) && key.len > 0 &&
            constant_time_equal(buf_str(&other->client.cancel_key), key))
            return other;
    return NULL;
}

/* The server answers by closing the connection once it has acted, and clients wait for that. */
static int cancel(PgProxy *proxy, Str request, Error *err) {
    Flow *flow = proxy->session.flow;
    _buf_ Buf message = {};
    const PgProxy *target = find_by_key(flow, str_skip(request, 4));
    if (!target)
        return rate_limit_wait(&flow->gateway->cheap_events)
                   ?: fail(err, -EACCES,
                           "the request to cancel is for no connection that the sandbox has open");
    TRY(pg_client_connect(&proxy->client, target->session.is_unverified, err));
    pg_put_message(&message, 0, request);
    TRY(database_send(&proxy->session, proxy->client.conn, &message, err));
    conn_fill(proxy->client.conn, after(SIGN_IN_TIMEOUT));
    conn_shutdown_write(&flow->guest);
    return 0;
}

static int scan(void *context, bool is_up, Str bytes, Error *err) {
    PgProxy *proxy = context;
    size_t passed = is_up ? 0 : bytes.len;
    for (int count = 1; passed < bytes.len && count > 0; passed += (size_t)count) {
        Statement statement;
        if ((count = pg_scan(&proxy->scanner, str_skip(bytes, passed), &statement)) < 0)
            return fail(err, -EACCES, "the client has sent a malformed message");
        TRY(database_log_statement(&proxy->session, &proxy->permit, &statement, err));
    }
    return (int)passed;
}

static int sign_in(PgProxy *proxy, Str body, Error *err) {
    Session *session = &proxy->session;
    const Credential *secret;
    PgStartup startup;
    TRY(pg_parse_startup(body, &startup, err));
    TRY(session_choose_secret(session, startup.user, err));
    const Operation operation = {OPERATION_DATABASE, startup.reads_all ? NULL : startup.database.ptr};
    if (startup.database.len > PG_MAX_NAME && session_judge(session, operation).condition)
        return fail(err, -EACCES, "the server would cut the database's name to %d bytes; give it so",
                    PG_MAX_NAME);
    TRY(session_request(session, &proxy->permit, operation, err));

    TRY(session_get_secret(session, &secret, err));
    TRY(pg_client_connect(&proxy->client, secret->tls_is_optional, err));
    return pg_client_sign_in(&proxy->client, body, err);
}

static int serve(PgProxy *proxy, Error *err) {
    _buf_ Buf body = {};
    if (TRY(negotiate(proxy->session.flow, &body, err)))
        return cancel(proxy, buf_str(&body), err);
    proxy->can_be_told = true;
    TRY(sign_in(proxy, buf_str(&body), err));
    proxy->can_be_told = false;

    LIST_INSERT_HEAD(&signed_in, proxy, link);
    int r = database_relay(&proxy->session, proxy->client.conn, buf_str(&proxy->client.welcome), scan, proxy,
                           err);
    LIST_REMOVE(proxy, link);
    return r;
}

int postgres_proxy_serve(Flow *flow, Error *err) {
    PgProxy proxy = {.session.flow = flow, .client.session = &proxy.session};
    int r = serve(&proxy, err);
    if (r < 0 && r != -ECANCELED && proxy.can_be_told)
        tell_guest(flow,
                   proxy.client.sqlstate[0] ? proxy.client.sqlstate
                   : r == -EACCES           ? SQLSTATE_REFUSED
                                            : SQLSTATE_FAILED,
                   err);
    pg_client_free(&proxy.client);
    permit_release(&proxy.permit);
    return session_end(&proxy.session, r);
}

void postgres_proxy_refuse(Flow *flow) {
    _buf_ Buf body = {};
    if (negotiate(flow, &body, &(Error){}) == 0)
        tell_guest(flow, SQLSTATE_REFUSED, &flow->denial);
}
