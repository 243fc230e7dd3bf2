/* Over TLS that has verified, the server may ask for the password in any of its three ways. Without that,
 * whoever answers may be a stranger. So it gets only SCRAM, at the usual cost of guessing or more, and must
 * prove that it knows the password too. */
#include "gateway/postgres/client.h"

#include "gateway/budget.h"
#include "gateway/postgres/messages.h"
#include "gateway/postgres/scram.h"

enum {
    MAX_MESSAGE = 64 * KIB,
    MAX_BEFORE_READY = 1 * MIB,
};

typedef struct {
    PgClient *client;
    usec_t deadline;
    size_t received;
    char type; /* of the last message */
    Buf body;  /* of the same */
    Buf password;
    bool is_sent_as_text;
} SignIn;

static void sign_in_free(SignIn *sign_in) {
    buf_free(&sign_in->body);
    buf_free(&sign_in->password);
}

void pg_client_free(PgClient *client) {
    buf_free(&client->welcome);
    buf_free(&client->cancel_key);
}

static const char *host_of(const PgClient *client) {
    return client->session->flow->host.name;
}

static int fail_as_malformed(const PgClient *client, Error *err) {
    return fail(err, -EPROTO, "%s does not answer as PostgreSQL does; check the secret's destination",
                host_of(client));
}

static int await_bytes(const PgClient *client, size_t count, usec_t deadline, Error *err) {
    int r = database_read(client->conn, count, deadline);
    return r < 0 ? fail_code(err, r, "cannot sign in to %s", host_of(client)) : 0;
}

int pg_client_connect(PgClient *client, bool may_be_unverified, Error *err) {
    Session *session = client->session;
    Flow *flow = session->flow;
    Upstream *upstream;
    _buf_ Buf request = {};
    TRY(upstream_dial(&flow->upstreams, &upstream, err));
    client->conn = &upstream->conn;
    buf_put_uint(&request, 8, 4);
    buf_put_uint(&request, PG_SSL_REQUEST, 4);
    TRY(database_send(session, client->conn, &request, err));
    TRY(await_bytes(client, 1, after(SIGN_IN_TIMEOUT), err));

    char answer = buf_str(&client->conn->in).ptr[0];
    buf_clear(&client->conn->in);
    if (answer != 'S' && answer != 'N')
        return fail_as_malformed(client, err);
    if (answer == 'N' && !may_be_unverified)
        return fail(err, -EPROTO,
                    "%s does not offer TLS, so the password was not used; turn TLS on there, or store the "
                    "secret with "
                    "--tls optional",
                    host_of(client));
    session->is_unverified = answer == 'N' || !TRY(tls_connect_database(&flow->gateway->tls, client->conn,
                                                                        &flow->host, may_be_unverified, err));
    return 0;
}

/* An error from the server is a failure. */
static int read_message(SignIn *sign_in, Error *err) {
    PgClient *client = sign_in->client;
    Buf *in = &client->conn->in;
    TRY(await_bytes(client, PG_HEADER_SIZE, sign_in->deadline, err));
    Reader header = {.rest = buf_str(in)};
    sign_in->type = (char)read_u8(&header);
    size_t size = 1 + (size_t)read_u32(&header);
    if (size < PG_HEADER_SIZE || size > MAX_MESSAGE || (sign_in->received += size) > MAX_BEFORE_READY)
        return fail_as_malformed(client, err);
    TRY(await_bytes(client, size, sign_in->deadline, err));
    buf_clear(&sign_in->body);
    buf_append(&sign_in->body, str_skip(str_head(buf_str(in), size), PG_HEADER_SIZE));
    buf_consume(in, size);
    if (sign_in->type != 'E')
        return 0;

    Str sqlstate = pg_error_field(buf_str(&sign_in->body), 'C');
    STR_COPY(client->sqlstate, sqlstate.len == 5 && str_is_word(sqlstate, "") ? sqlstate : STR(""));
    return database_fail_sign_in(client->session, pg_error_field(buf_str(&sign_in->body), 'M'),
                                 sign_in->is_sent_as_text ? buf_str(&sign_in->password) : STR(""), err);
}

/* Returns what the server asks for next, and leaves the details in `body`. */
static int read_request(SignIn *sign_in, Error *err) {
    do {
        TRY(read_message(sign_in, err));
        if (sign_in->type == 'v' && buf_len(&sign_in->password) == 0) /* it speaks an older minor version */
            pg_put_message(&sign_in->client->welcome, 'v', buf_str(&sign_in->body));
    } while (sign_in->type == 'v' || sign_in->type == 'N');

    Reader reader = {.rest = buf_str(&sign_in->body)};
    uint32_t request = read_u32(&reader);
    if (sign_in->type != 'R' || reader.failed || request > INT32_MAX)
        return fail_as_malformed(sign_in->client, err);
    buf_consume(&sign_in->body, 4);
    return (int)request;
}

static int expect_request(SignIn *sign_in, int expected, Error *err) {
    return TRY(read_request(sign_in, err)) == expected
               ? 0
               : fail(err, -EPROTO, "%s broke off the sign-in, and may not be the real server",
                      host_of(sign_in->client));
}

/* Frees `body`. */
static int answer(SignIn *sign_in, Buf *body, Error *err) {
    _buf_ Buf message = {};
    pg_put_message(&message, 'p', buf_str(body));
    buf_free(body);
    return database_send(sign_in->client->session, sign_in->client->conn, &message, err);
}

/* RFC 5929 §4.1. Appends nothing for a certificate whose signature has no hash of its own, as with Ed25519.
 */
static void hash_certificate(const SSL *tls, Buf *out) {
    X509 *certificate = tls ? SSL_get0_peer_certificate(tls) : NULL;
    int id = NID_undef;
    unsigned size = 0;
    if (!certificate || !X509_get_signature_info(certificate, &id, NULL, NULL, NULL))
        return;
    const EVP_MD *digest = id == NID_md5 || id == NID_sha1 ? EVP_sha256() : EVP_get_digestbynid(id);
    if (digest && X509_digest(certificate, digest, (uint8_t *)buf_reserve(out, EVP_MAX_MD_SIZE), &size))
        buf_commit(out, size);
}

static bool offers(Str mechanisms, Str wanted) {
    for (Str name; str_next(&mechanisms, '\0', &name);)
        if (str_equal(name, wanted))
            return true;
    return false;
}

static int answer_challenge(SignIn *sign_in, Scram *scram, Buf *out, Error *err) {
    ScramChallenge challenge = {};
    int r = scram_parse_challenge(scram, buf_str(&sign_in->body), &challenge);
    if (r < 0)
        r = fail_as_malformed(sign_in->client, err);
    else if (sign_in->client->session->is_unverified && challenge.iterations < SCRAM_USUAL_ITERATIONS)
        r = fail(err, -EPROTO,
                 "%s is not verified and asks for a weakened SCRAM, so the password was not used",
                 host_of(sign_in->client));
    else if ((r = scram_answer(scram, &challenge, buf_str(&sign_in->password), out)) < 0)
        r = fail_code(err, r, "cannot answer the challenge of %s", host_of(sign_in->client));
    buf_free(&challenge.salt);
    return r;
}

static int sign_in_with_scram(SignIn *sign_in, Error *err) {
    _buf_ Buf hash = {}, first = {}, message = {};
    hash_certificate(sign_in->client->conn->tls, &hash);
    bool is_bound = buf_len(&hash) > 0 && offers(buf_str(&sign_in->body), STR("SCRAM-SHA-256-PLUS"));
    if (!is_bound && !offers(buf_str(&sign_in->body), STR("SCRAM-SHA-256")))
        return fail(err, -EPROTO, "%s offers no SCRAM-SHA-256; let the user sign in with a password there",
                    host_of(sign_in->client));

    /* The server takes the user from the startup message. */
    RandomHex nonce = random_hex(18);
    Scram scram = {is_bound             ? SCRAM_BOUND
                   : buf_len(&hash) > 0 ? SCRAM_NOT_OFFERED
                                        : SCRAM_UNBOUND,
                   is_bound ? buf_str(&hash) : STR(""), "", nonce.text};
    scram_begin(&scram, &first);
    buf_append(&message, is_bound ? STR("SCRAM-SHA-256-PLUS\0") : STR("SCRAM-SHA-256\0"));
    buf_put_blob(&message, buf_str(&first));
    TRY(answer(sign_in, &message, err));

    TRY(expect_request(sign_in, PG_AUTH_SASL_CONTINUE, err));
    TRY(answer_challenge(sign_in, &scram, &message, err));
    TRY(answer(sign_in, &message, err));
    TRY(expect_request(sign_in, PG_AUTH_SASL_FINAL, err));
    return scram_verify(&scram, buf_str(&sign_in->body))
               ? 0
               : fail(err, -EPROTO, "%s does not know the password, so it is not the real server",
                      host_of(sign_in->client));
}

static bool append_md5(Buf *out, Str first, Str second) {
    _buf_ Buf both = {};
    char hash[EVP_MAX_MD_SIZE];
    size_t size;
    buf_append(&both, first);
    buf_append(&both, second);
    if (!EVP_Q_digest(NULL, "MD5", NULL, buf_str(&both).ptr, buf_len(&both), (uint8_t *)hash, &size))
        return false;
    hex_encode((Str){hash, size}, buf_reserve(out, 2 * size + 1));
    buf_commit(out, 2 * size);
    explicit_bzero(hash, sizeof(hash));
    return true;
}

static int send_password(SignIn *sign_in, bool as_md5, Error *err) {
    _buf_ Buf stored = {}, message = {};
    Str password = buf_str(&sign_in->password);
    sign_in->is_sent_as_text = !as_md5;
    buf_append(&message, as_md5 ? STR("md5") : password);
    if (as_md5 && !(append_md5(&stored, password, str_from(sign_in->client->session->user)) &&
                    append_md5(&message, buf_str(&stored), buf_str(&sign_in->body))))
        return fail_tls(err, "cannot hash the password");
    buf_put_uint(&message, 0, 1);
    return answer(sign_in, &message, err);
}

static int authenticate(SignIn *sign_in, Error *err) {
    Session *session = sign_in->client->session;
    int request = TRY(read_request(sign_in, err));
    if (session->is_unverified && request != PG_AUTH_SASL)
        return fail(
            err, -EPROTO,
            "%s is not verified and does not ask for SCRAM, so the password was not used; use scram-sha-256 "
            "in its pg_hba.conf",
            session->flow->host.name);
    if (request == PG_AUTH_OK)
        return 0;
    if (request != PG_AUTH_SASL && request != PG_AUTH_MD5 && request != PG_AUTH_CLEARTEXT)
        return fail(err, -EPROTO,
                    "%s asks for something other than a password; change that in its pg_hba.conf",
                    session->flow->host.name);
    TRY(database_get_password(session, &sign_in->password, err));
    TRY(request == PG_AUTH_SASL ? sign_in_with_scram(sign_in, err)
                                : send_password(sign_in, request == PG_AUTH_MD5, err));
    return expect_request(sign_in, PG_AUTH_OK, err);
}

int pg_client_sign_in(PgClient *client, Str startup, Error *err) {
    _cleanup_(sign_in_free) SignIn sign_in = {client, after(SIGN_IN_TIMEOUT)};
    _buf_ Buf message = {};
    pg_put_message(&message, 0, startup);
    TRY(budget_spend(client->session->flow->gateway, BUDGET_UPLOAD, buf_len(&message), err));
    TRY(session_recheck(client->session, err)); /* the secret may have stopped trusting such a server */
    TRY(database_send(client->session, client->conn, &message, err));
    TRY(authenticate(&sign_in, err));

    pg_put_message(&client->welcome, 'R', STR("\0\0\0\0"));
    while (sign_in.type != 'Z') {
        TRY(read_message(&sign_in, err));
        pg_put_message(&client->welcome, sign_in.type, buf_str(&sign_in.body));
        if (sign_in.type == 'K' && buf_len(&client->cancel_key) == 0)
            buf_append(&client->cancel_key, buf_str(&sign_in.body));
    }
    return 0;
}
