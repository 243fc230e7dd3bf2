/* Each of MySQL's methods gives a false server the password, or a hash of it that is cheap to guess. So
 * nothing is sent before TLS has verified, and after that the server may choose any of them. */
#include "gateway/mysql/client.h"

#include "gateway/budget.h"

enum {
    MAX_PACKET = 64 * KIB,
    MAX_STEPS = 8,
};

int mysql_peer_read(MysqlPeer *peer, usec_t deadline) {
    Buf *in = &peer->conn->in;
    TRY(database_read(peer->conn, MYSQL_HEADER_SIZE, deadline));
    size_t size = mysql_body_size(buf_str(in));
    if (size == 0 || size > MAX_PACKET || (uint8_t)buf_str(in).ptr[3] != peer->sequence++)
        return -EBADMSG;
    TRY(database_read(peer->conn, MYSQL_HEADER_SIZE + size, deadline));
    buf_clear(&peer->body);
    buf_append(&peer->body, str_head(str_skip(buf_str(in), MYSQL_HEADER_SIZE), size));
    buf_consume(in, MYSQL_HEADER_SIZE + size);
    return 0;
}

void mysql_client_free(MysqlClient *client) {
    buf_free(&client->server.body);
    buf_free(&client->greeting_body);
}

static const char *host_of(const MysqlClient *client) {
    return client->session->flow->host.name;
}

static int fail_as_malformed(const MysqlClient *client, Error *err) {
    return fail(err, -EPROTO, "%s does not answer as MySQL does; check the secret's destination",
                host_of(client));
}

/* Returns the packet's first byte. An error from the server is a failure. */
static int receive(MysqlClient *client, Str password, Error *err) {
    int r = mysql_peer_read(&client->server, after(SIGN_IN_TIMEOUT));
    if (r < 0)
        return r == -EBADMSG ? fail_as_malformed(client, err)
                             : fail_code(err, r, "cannot sign in to %s", host_of(client));
    Str body = buf_str(&client->server.body);
    if ((uint8_t)body.ptr[0] == MYSQL_ERROR)
        return database_fail_sign_in(client->session, mysql_parse_error(body, &client->refusal), password,
                                     err);
    return (uint8_t)body.ptr[0];
}

/* Frees `body`. */
static int send_packet(MysqlClient *client, Buf *body, Error *err) {
    _buf_ Buf packet = {};
    mysql_put_packet(&packet, client->server.sequence++, buf_str(body));
    buf_free(body);
    return database_send(client->session, client->server.conn, &packet, err);
}

int mysql_client_connect(MysqlClient *client, Error *err) {
    if (client->upstream)
        upstream_close(TAKE(client->upstream));
    TRY(upstream_dial(&client->session->flow->upstreams, &client->upstream, err));
    client->server.conn = &client->upstream->conn;
    client->server.sequence = 0;
    TRY(receive(client, STR(""), err));
    buf_clear(&client->greeting_body);
    buf_move(&client->greeting_body, &client->server.body);
    if (mysql_parse_greeting(buf_str(&client->greeting_body), &client->greeting) < 0)
        return fail_as_malformed(client, err);
    if (!(client->greeting.capabilities & MYSQL_SSL))
        return fail(err, -EPROTO, "%s does not offer TLS, so the password was not used; turn TLS on there",
                    host_of(client));
    return 0;
}

static void append_hash(Buf *out, const char *digest, Str first, Str second) {
    _buf_ Buf both = {};
    size_t size = 0;
    buf_append(&both, first);
    buf_append(&both, second);
    if (EVP_Q_digest(NULL, digest, NULL, buf_str(&both).ptr, buf_len(&both),
                     (uint8_t *)buf_reserve(out, EVP_MAX_MD_SIZE), &size))
        buf_commit(out, size);
}

/* The hash of the password, masked with a hash of the nonce and of what the server stores. */
static void append_scramble(Buf *out, bool is_sha2, Str password, Str nonce) {
    const char *digest = is_sha2 ? "SHA256" : "SHA1";
    _buf_ Buf once = {}, twice = {}, mask = {};
    append_hash(&once, digest, password, STR(""));
    append_hash(&twice, digest, buf_str(&once), STR(""));
    append_hash(&mask, digest, is_sha2 ? buf_str(&twice) : nonce, is_sha2 ? nonce : buf_str(&twice));
    for (size_t i = 0; i < MIN(buf_len(&once), buf_len(&mask)); i++)
        buf_put_uint(out, (uint8_t)(buf_str(&once).ptr[i] ^ buf_str(&mask).ptr[i]), 1);
}

typedef struct {
    Buf password;
    bool is_sha2, is_sent_as_text;
} Exchange;

static void exchange_free(Exchange *exchange) {
    buf_free(&exchange->password);
}

static void append_password(Exchange *exchange, Buf *out) {
    exchange->is_sent_as_text = true;
    buf_append(out, buf_str(&exchange->password));
    buf_put_uint(out, 0, 1);
}

static int switch_method(const MysqlClient *client, Exchange *exchange, Buf *out, Error *err) {
    Str method, nonce;
    str_cut(str_skip(buf_str(&client->server.body), 1), '\0', &method, &nonce);
    exchange->is_sha2 = str_equal(method, STR(MYSQL_CACHING_SHA2));
    if (exchange->is_sha2 || str_equal(method, STR(MYSQL_NATIVE_PASSWORD)))
        append_scramble(out, exchange->is_sha2, buf_str(&exchange->password),
                        str_head(nonce, MYSQL_NONCE_SIZE));
    else if (str_equal(method, STR("sha256_password")) || str_equal(method, STR("mysql_clear_password")))
        append_password(exchange, out);
    else
        return fail(err, -EPROTO,
                    "%s asks for a method that the gateway lacks; give the user " MYSQL_CACHING_SHA2
                    " or " MYSQL_NATIVE_PASSWORD,
                    host_of(client));
    return 0;
}

static int finish_exchange(MysqlClient *client, Exchange *exchange, Error *err) {
    for (unsigned step = 0; step < MAX_STEPS; step++) {
        _buf_ Buf answer = {};
        int type =
            TRY(receive(client, exchange->is_sent_as_text ? buf_str(&exchange->password) : STR(""), err));
        Str body = buf_str(&client->server.body);
        int status = type == MYSQL_MORE_DATA && exchange->is_sha2 && body.len == 2 ? body.ptr[1] : 0;
        if (type == MYSQL_OK)
            return 0;
        if (status == MYSQL_SHA2_ACCEPTED)
            continue;
        if (status == MYSQL_SHA2_SEND_PASSWORD)
            append_password(exchange, &answer);
        else
            TRY(type == MYSQL_SWITCH_METHOD ? switch_method(client, exchange, &answer, err)
                                            : fail_as_malformed(client, err));
        TRY(send_packet(client, &answer, err));
    }
    return fail_as_malformed(client, err);
}

int mysql_client_sign_in(MysqlClient *client, MysqlLogin login, Error *err) {
    Session *session = client->session;
    Flow *flow = session->flow;
    const MysqlGreeting *greeting = &client->greeting;
    _cleanup_(exchange_free)
        Exchange exchange = {.is_sha2 = str_equal(greeting->method, STR(MYSQL_CACHING_SHA2))};
    _buf_ Buf body = {}, proof = {};
    login.capabilities &= ~(MYSQL_WITH_DATABASE | MYSQL_PLUGIN_AUTH);
    login.capabilities |= MYSQL_SSL | MYSQL_SECURE_CONNECTION | (greeting->capabilities & MYSQL_PLUGIN_AUTH) |
                          (login.database.len > 0 ? MYSQL_WITH_DATABASE : 0);
    mysql_put_ssl_request(&body, &login);
    TRY(budget_spend(flow->gateway, BUDGET_UPLOAD, buf_len(&body) + login.database.len, err));
    TRY(send_packet(client, &body, err));
    TRY(tls_connect_database(&flow->gateway->tls, client->server.conn, &flow->host, false, err));

    /* If the user has another method than this first guess, the server switches to it. */
    TRY(database_get_password(session, &exchange.password, err));
    append_scramble(&proof, exchange.is_sha2, buf_str(&exchange.password),
                    (Str){greeting->nonce, MYSQL_NONCE_SIZE});
    login.user = str_from(session->user);
    login.method = exchange.is_sha2 ? STR(MYSQL_CACHING_SHA2) : STR(MYSQL_NATIVE_PASSWORD);
    login.proof = buf_str(&proof);
    mysql_put_login(&body, &login);
    TRY(send_packet(client, &body, err));
    return finish_exchange(client, &exchange, err);
}
