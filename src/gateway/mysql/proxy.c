/* The server speaks first, and a client goes by what it says: its version, its capabilities, and the
 * connection's id, with which the client later cancels a statement. So the gateway dials first, and passes
 * that greeting on with a nonce of its own. Whatever password the guest then proves is ignored.
 *
 * The protocol can sign in again as another user, so the start of each command is read, and that one is
 * refused. */
#include "gateway/mysql/proxy.h"

#include "crypto/primitives.h"
#include "gateway/budget.h"
#include "gateway/mysql/client.h"

/* ER_SPECIFIC_ACCESS_DENIED_ERROR and ER_UNKNOWN_ERROR */
static const MysqlErrorKind refused = {1227, "42000"}, failed = {1105, "HY000"};

typedef struct {
    Session session;
    Permit connection, first_database, later_database;
    MysqlPeer guest;
    MysqlClient client;
    MysqlScanner scanner;
    bool can_be_told; /* the guest is waiting for a packet with the next number */
} MysqlProxy;

static int read_login(MysqlProxy *proxy, uint64_t offered, MysqlLogin *ret, Error *err) {
    int r = mysql_peer_read(&proxy->guest, after(SIGN_IN_TIMEOUT));
    if (r < 0 && r != -EBADMSG)
        return fail(err, -ECANCELED, "the client has gone");
    if (r < 0 || mysql_parse_login(buf_str(&proxy->guest.body), offered, ret) < 0)
        return fail(err, -EACCES,
                    "a secret for MySQL goes to that port, and the client speaks something else");
    return 0;
}

static bool is_sha2(Str method) {
    return str_equal(method, STR(MYSQL_CACHING_SHA2));
}

static int greet(MysqlProxy *proxy, MysqlLogin *ret, Error *err) {
    Flow *flow = proxy->session.flow;
    _buf_ Buf body = {}, packet = {};
    MysqlGreeting greeting = proxy->client.greeting;
    greeting.capabilities &= MYSQL_PASSED_CAPABILITIES;
    greeting.method = is_sha2(greeting.method) ? greeting.method : STR(MYSQL_NATIVE_PASSWORD);
    memcpy(greeting.nonce, random_hex(MYSQL_NONCE_SIZE / 2).text, MYSQL_NONCE_SIZE);
    mysql_put_greeting(&body, &greeting);
    mysql_put_packet(&packet, proxy->guest.sequence++, buf_str(&body));
    if (conn_write(&flow->guest, buf_str(&packet), after(SIGN_IN_TIMEOUT)) < 0)
        return fail(err, -ECANCELED, "the client has gone");

    TRY(read_login(proxy, greeting.capabilities, ret, err));
    if (!(ret->capabilities & MYSQL_SSL))
        return 0;
    proxy->can_be_told = false;
    TRY(tls_accept_database_guest(&flow->gateway->tls, &flow->gateway->vault, &flow->guest, &flow->host,
                                  err));
    proxy->can_be_told = true;
    return read_login(proxy, greeting.capabilities, ret, err);
}

static int use_database(MysqlProxy *proxy, Permit *permit, Str name, Error *err) {
    _free_ char *text = str_dup(name);
    if (permit->text && streq(permit->text, text))
        return 0;
    return session_request(&proxy->session, permit, (Operation){OPERATION_DATABASE, text}, err);
}

static int check_command(MysqlProxy *proxy, const MysqlCommand *command, Error *err) {
    if (command->changes_user)
        return fail(err, -EACCES, "a connection cannot change its user; open another");
    if (command->database.ptr)
        TRY(use_database(proxy, &proxy->later_database, command->database, err));
    const Permit *current = proxy->later_database.text ? &proxy->later_database : &proxy->first_database;
    return database_log_statement(&proxy->session, current, &command->statement, err);
}

static int scan(void *context, bool is_up, Str bytes, Error *err) {
    MysqlProxy *proxy = context;
    size_t passed = 0;
    for (int count = 1; passed < bytes.len && count > 0; passed += (size_t)count) {
        MysqlCommand command = {};
        count = is_up ? mysql_scan_client(&proxy->scanner, str_skip(bytes, passed), &command)
                      : mysql_scan_server(&proxy->scanner, str_skip(bytes, passed));
        if (count < 0)
            return fail(err, -EACCES, "the client has sent a packet out of order");
        int r = check_command(proxy, &command, err);
        proxy->can_be_told |= r < 0;
        TRY(r);
    }
    return (int)passed;
}

/* Under an ask rule for the whole connection, the server is not reached before someone has approved. */
static int connect_upstream(MysqlProxy *proxy, Error *err) {
    const Operation sign_in = {OPERATION_SIGN_IN};
    if (session_judge(&proxy->session, sign_in).action != ACTION_ALLOW)
        TRY(session_request(&proxy->session, &proxy->connection, sign_in, err));
    TRY(budget_check(proxy->session.flow->gateway, BUDGET_REQUESTS, 1, err));
    return mysql_client_connect(&proxy->client, err);
}

static int serve(MysqlProxy *proxy, Error *err) {
    MysqlClient *client = &proxy->client;
    MysqlLogin login;
    TRY(connect_upstream(proxy, err));
    TRY(greet(proxy, &login, err));
    TRY(session_choose_secret(&proxy->session, login.user, err));
    TRY(use_database(proxy, &proxy->first_database, login.database, err));

    /* A server waits only some seconds for the sign-in, and an approver may have taken longer. */
    if (!conn_is_idle(client->server.conn))
        TRY(mysql_client_connect(client, err));
    TRY(mysql_client_sign_in(client, login, err));

    _buf_ Buf welcome = {};
    if (is_sha2(login.method) && login.proof.len == SHA256_SIZE)
        mysql_put_packet(&welcome, proxy->guest.sequence++,
                         (Str){(char[]){MYSQL_MORE_DATA, MYSQL_SHA2_ACCEPTED}, 2});
    mysql_put_packet(&welcome, proxy->guest.sequence, buf_str(&client->server.body));
    proxy->can_be_told = false;
    proxy->guest.sequence = 1; /* that of the answer to a command */
    return database_relay(&proxy->session, client->server.conn, buf_str(&welcome), scan, proxy, err);
}

static void tell_guest(Flow *flow, uint8_t sequence, MysqlErrorKind kind, const Error *why) {
    _buf_ Buf body = {}, packet = {};
    if (sequence == 0 || !kind.sqlstate[0])
        STR_COPY(kind.sqlstate, sequence == 0 ? STR("") : str_from(failed.sqlstate));
    mysql_put_error(&body, &kind, why->message);
    mysql_put_packet(&packet, sequence, buf_str(&body));
    database_hang_up(flow, buf_str(&packet));
}

int mysql_proxy_serve(Flow *flow, Error *err) {
    MysqlProxy proxy = {.session.flow = flow,
                        .guest.conn = &flow->guest,
                        .client.session = &proxy.session,
                        .can_be_told = true};
    int r = serve(&proxy, err);
    if (r < 0 && r != -ECANCELED && proxy.can_be_told)
        tell_guest(flow, proxy.guest.sequence,
                   proxy.client.refusal.code ? proxy.client.refusal
                   : r == -EACCES            ? refused
                                             : failed,
                   err);
    mysql_client_free(&proxy.client);
    buf_free(&proxy.guest.body);
    permit_release(&proxy.connection);
    permit_release(&proxy.first_database);
    permit_release(&proxy.later_database);
    return session_end(&proxy.session, r);
}

void mysql_proxy_refuse(Flow *flow) {
    tell_guest(flow, 0, refused, &flow->denial);
}
