#include "api/server_tls.h"

#include "async/socket.h"
#include "async/tls.h"
#include "base/home.h"
#include "base/memfd.h"
#include "crypto/certificate.h"
#include "http/http1_io.h"

#define HANDSHAKE_TIMEOUT (10 * SEC)

int server_tls_load(SSL_CTX **current, int identity, Error *err) {
    _cleanup_(mapping_free) Str pem = {};
    TRY(memfd_map(identity, &pem));
    if (pem.len == 0)
        return 0;

    _cleanup_(SSL_CTX_freep) SSL_CTX *context = tls_context_new(TLS_server_method());
    _key_pair_ KeyPair own = {};
    if (!key_pair_parse(pem, &own) || !SSL_CTX_use_certificate(context, own.certificate) ||
        !SSL_CTX_use_PrivateKey(context, own.key))
        return fail(err, -EINVAL,
                    "the TLS certificate and key are not a usable pair; correct tls in %s/" HOME_CONFIG,
                    home_path());

    /* The certificates after the first are its issuers. */
    _cleanup_(BIO_freep) BIO *input = BIO_new_mem_buf(pem.ptr, (int)pem.len);
    X509_free(PEM_read_bio_X509(input, NULL, NULL, NULL));
    for (X509 *issuer; (issuer = PEM_read_bio_X509(input, NULL, NULL, NULL));)
        SSL_CTX_add0_chain_cert(context, issuer);
    SSL_CTX_free(*current);
    *current = TAKE(context);
    return 0;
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

int server_tls_accept(SSL_CTX *const *context, Conn *conn) {
    usec_t deadline = after(HANDSHAKE_TIMEOUT);
    char first;
    TRY(fd_wait(conn->fd, POLLIN, deadline));
    if (recv(conn->fd, &first, 1, MSG_PEEK) == 1 && is_alnum(first))
        return refuse_plain_http(conn, deadline);

    SSL *session = SSL_new(*context);
    if (session)
        SSL_set_accept_state(session);
    return conn_start_tls(conn, session, deadline);
}

bool server_tls_put_name(const SSL_CTX *context, Buf *out) {
    GENERAL_NAMES *names =
        X509_get_ext_d2i(SSL_CTX_get0_certificate(context), NID_subject_alt_name, NULL, NULL);
    bool found = false;
    for (int i = 0; i < sk_GENERAL_NAME_num(names) && !found; i++) {
        const GENERAL_NAME *entry = sk_GENERAL_NAME_value(names, i);
        if (entry->type != GEN_DNS)
            continue;
        Str name = {(const char *)entry->d.dNSName->data, (size_t)entry->d.dNSName->length};
        if ((found = str_is_word(name, "-.")))
            buf_append(out, name);
    }
    GENERAL_NAMES_free(names);
    return found;
}
