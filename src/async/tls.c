#include "async/tls.h"

#include "crypto/trust_store.h"

/* ALPN lists: each name follows its length. */
static const Str http1 = STR("\x08http/1.1"), http2_too = STR("\x02h2\x08http/1.1");

bool tls_expect_name(SSL *session, const char *name) {
    X509_VERIFY_PARAM *expected = SSL_get0_param(session);
    X509_VERIFY_PARAM_set_hostflags(expected, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return X509_VERIFY_PARAM_set1_ip_asc(expected, name) ||
           (X509_VERIFY_PARAM_set1_host(expected, name, 0) && SSL_set_tlsext_host_name(session, name));
}

static int select_protocol(SSL *tls, const unsigned char **chosen, unsigned char *length,
                           const unsigned char *offered, unsigned offered_length, void *protocols) {
    const Str *ours = protocols;
    int r = SSL_select_next_proto((unsigned char **)chosen, length, (const uint8_t *)ours->ptr,
                                  (unsigned)ours->len, offered, offered_length);
    return r == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

SSL_CTX *tls_context_new(const SSL_METHOD *method) {
    SSL_CTX *context = SSL_CTX_new(method);
    if (!context)
        abort();
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_security_level(context, 2);
    /* HTTP's own framing shows a truncated message, and many peers just close. */
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_TICKET);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_alpn_protos(context, (const uint8_t *)http1.ptr, (unsigned)http1.len);
    SSL_CTX_set_alpn_select_cb(context, select_protocol, (void *)&http1);
    return context;
}

void tls_accept_http2(SSL_CTX *context) {
    SSL_CTX_set_alpn_select_cb(context, select_protocol, (void *)&http2_too);
}

bool tls_speaks_http2(const SSL *session) {
    const uint8_t *name;
    unsigned length;
    SSL_get0_alpn_selected(session, &name, &length);
    return str_equal((Str){(const char *)name, length}, STR("h2"));
}

SSL_CTX *tls_client_context_new(Str roots) {
    SSL_CTX *context = tls_context_new(TLS_client_method());
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    trust_store_add(SSL_CTX_get_cert_store(context), roots);
    return context;
}

int tls_connect(SSL_CTX *context, Conn *conn, const char *name, bool offer_http2, usec_t deadline,
                Error *err) {
    _cleanup_(SSL_freep) SSL *session = SSL_new(context);
    if (!session || !tls_expect_name(session, name))
        return fail_tls(err, "cannot start TLS");
    if (offer_http2)
        SSL_set_alpn_protos(session, (const uint8_t *)http2_too.ptr, (unsigned)http2_too.len);
    SSL_set_connect_state(session);
    int r = conn_start_tls(conn, TAKE(session), deadline);

    long verdict = SSL_get_verify_result(conn->tls);
    if (verdict != X509_V_OK)
        return fail(err, -EPROTO,
                    "the certificate of %s does not verify: %s; the operator can trust a private CA "
                    "with egress.ca_file in config.yaml",
                    name, X509_verify_cert_error_string(verdict));
    return r < 0 ? fail(err, -EPROTO, "TLS with %s failed: %s", name,
                        r == -EPROTO ? tls_reason() : error_text(r))
                 : 0;
}
