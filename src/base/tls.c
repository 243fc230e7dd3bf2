#include "base/tls.h"

static const unsigned char protocols[] = "\x08http/1.1";

const char *tls_reason(void) {
    return ERR_reason_error_string(ERR_peek_last_error()) ?: "no reason given";
}

X509 *tls_parse_certificate(Str pem) {
    _cleanup_(BIO_freep) BIO *input = BIO_new_mem_buf(pem.ptr, (int)pem.len);
    return input ? PEM_read_bio_X509(input, NULL, NULL, NULL) : NULL;
}

EVP_PKEY *tls_parse_key(Str pem) {
    _cleanup_(BIO_freep) BIO *input = BIO_new_mem_buf(pem.ptr, (int)pem.len);
    return input ? PEM_read_bio_PrivateKey(input, NULL, NULL, (void *)"") : NULL;
}

bool tls_expect_name(SSL *session, const char *name) {
    X509_VERIFY_PARAM *expected = SSL_get0_param(session);
    X509_VERIFY_PARAM_set_hostflags(expected, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return X509_VERIFY_PARAM_set1_ip_asc(expected, name) ||
           (X509_VERIFY_PARAM_set1_host(expected, name, 0) && SSL_set_tlsext_host_name(session, name));
}

static int select_protocol(SSL *tls, const unsigned char **chosen, unsigned char *length,
                           const unsigned char *offered, unsigned offered_length, void *unused) {
    int r = SSL_select_next_proto((unsigned char **)chosen, length, protocols, sizeof(protocols) - 1, offered,
                                  offered_length);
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
    SSL_CTX_set_alpn_protos(context, protocols, sizeof(protocols) - 1);
    SSL_CTX_set_alpn_select_cb(context, select_protocol, NULL);
    return context;
}
