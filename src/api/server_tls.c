#include "api/server_tls.h"

#include "base/home.h"
#include "base/log.h"
#include "base/memfd.h"
#include "crypto/certificate.h"
#include "http/http1_io.h"
#include "protocol/startup.h"
#include "sandbox/host_calls.h"

#define HANDSHAKE_TIMEOUT (10 * SEC)
#define REFRESH_INTERVAL (1 * MINUTE)

/* Each open connection holds a reference to the context that it began with. */
static int use_identity(Server *server, int sealed, Error *err) {
    _cleanup_(mapping_free) Str pem = {};
    TRY(memfd_map(sealed, &pem));
    if (pem.len == 0)
        return 0;

    _cleanup_(SSL_CTX_freep) SSL_CTX *context = tls_context_new(TLS_server_method());
    _key_pair_ KeyPair own = {};
    if (!key_pair_parse(pem, &own) || !SSL_CTX_use_certificate(context, own.certificate) ||
        !SSL_CTX_use_PrivateKey(context, own.key))
        return fail(err, -EINVAL,
                    "the TLS certificate and key are not a usable pair; correct tls in %s/" HOME_CONFIG,
                    home_path());

    _cleanup_(BIO_freep) BIO *input = BIO_new_mem_buf(pem.ptr, (int)pem.len);
    X509_free(PEM_read_bio_X509(input, NULL, NULL, NULL));
    for (X509 *issuer; (issuer = PEM_read_bio_X509(input, NULL, NULL, NULL));)
        SSL_CTX_add0_chain_cert(context, issuer);
    SSL_CTX_free(server->tls);
    server->tls = TAKE(context);
    return 0;
}

int server_tls_load(Server *server, Error *err) {
    return use_identity(server, STARTUP_FD_TLS, err);
}

static void refresh(Server *server) {
    _message_ Message request = {.body = json_object()}, reply = {};
    Error err = {};
    int r = launcher_call("tls.identity", &request, &reply, &err);
    if (r >= 0)
        r = reply.n_fds == 1 ? use_identity(server, reply.fds[0], &err) : -EBADMSG;
    if (r < 0 && r != -ECANCELED)
        log_line("keeping the present TLS certificate: %s", error_message(r, &err));
}

static void refresh_regularly(void *server) {
    while (fiber_sleep(REFRESH_INTERVAL) == 0)
        refresh(server);
}

void server_tls_keep_fresh(Server *server) {
    if (!server->tls)
        return;
    refresh(server); /* a server that was restarted has been given what the launcher began with */
    fiber_spawn(&server->tasks, refresh_regularly, server);
}

/* Nothing of the request is parsed. */
static int refuse_plain_http(Conn *conn, usec_t deadline) {
    _head_ HttpHead head = {.status = 400};
    http_add_field(&head, STR("Connection"), STR("close"));
    http_add_field(&head, STR("Content-Type"), STR("application/json"));
    TRY(http_send(
        conn, &head,
        STR("{\"error\":{\"code\":\"invalid\",\"message\":\"this port speaks TLS; begin the URL with "
            "https://, and replace any key that was just sent in the clear\",\"retryable\":false}}\n"),
        deadline));
    conn_linger(conn);
    return -EPROTO;
}

int server_tls_accept(Client *client) {
    Conn *conn = &client->conn;
    usec_t deadline = after(HANDSHAKE_TIMEOUT);
    char first;
    TRY(fd_wait(conn->fd, POLLIN, deadline));
    if (recv(conn->fd, &first, 1, MSG_PEEK) == 1 && is_alnum(first))
        return refuse_plain_http(conn, deadline);

    SSL *session = SSL_new(client->server->tls);
    if (session)
        SSL_set_accept_state(session);
    return conn_start_tls(conn, session, deadline);
}
