#include "gateway/tls.h"

#include "base/alloc.h"
#include "base/sealed.h"
#include "wire/role.h"

#define HANDSHAKE_TIMEOUT (2 * MINUTE)
#define VAULT_TIMEOUT (1 * MINUTE)
#define LEAF_LIFE (1 * DAY)

typedef struct {
    const Host *dialled;
    char other[HOST_MAX + 1]; /* the name in SNI, if it differs */
    bool differs;
} NameCheck;

static int check_server_name(SSL *session, int *alert, void *unused) {
    NameCheck *check = SSL_get_app_data(session);
    const char *name = SSL_get_servername(session, TLSEXT_NAMETYPE_host_name);
    Host asked;
    if (!name ||
        (check && host_parse(str_from(name), &asked, NULL) == 0 && streq(asked.name, check->dialled->name)))
        return SSL_TLSEXT_ERR_OK;
    if (check) {
        check->differs = true;
        STR_COPY(check->other, str_from(name));
    }
    *alert = SSL_AD_UNRECOGNIZED_NAME;
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* The result is valid until the caller next waits. */
static int find_leaf(GatewayTls *tls, Rpc *vault, const Host *host, const Leaf **ret, Error *err) {
    for (*ret = tls->leaves; *ret < tls->leaves + CACHED_LEAVES; (*ret)++)
        if ((*ret)->name && streq((*ret)->name, host->name) && clock_wall() < (*ret)->expires)
            return 0;

    _message_ Message reply = {};
    TRY(rpc_call(vault, "certificate", &(Message){.body = json_pack("{ss}", "host", host->name)}, &reply,
                 VAULT_TIMEOUT, err));
    Str pem = str_from(json_text(reply.body, "pem"));
    Leaf *leaf = &tls->leaves[tls->next_leaf++ % CACHED_LEAVES];
    free(leaf->name);
    EVP_PKEY_free(leaf->key);
    X509_free(leaf->certificate);
    *leaf =
        (Leaf){xstrdup(host->name), tls_parse_key(pem), tls_parse_certificate(pem), clock_wall() + LEAF_LIFE};
    *ret = leaf;
    return 0;
}

static bool guest_rejected_certificate(void) {
    int alert = ERR_GET_REASON(ERR_peek_last_error()) - SSL_AD_REASON_OFFSET;
    return alert == SSL_AD_UNKNOWN_CA || alert == SSL_AD_BAD_CERTIFICATE ||
           alert == SSL_AD_CERTIFICATE_UNKNOWN;
}

int tls_accept_guest(GatewayTls *tls, Rpc *vault, Conn *guest, const Host *host, Error *err) {
    if (!tls->toward_guest) {
        tls->toward_guest = tls_context_new(TLS_server_method());
        tls->leaves = xcalloc(CACHED_LEAVES, sizeof(Leaf));
        SSL_CTX_set_tlsext_servername_callback(tls->toward_guest, check_server_name);
    }
    const Leaf *leaf;
    TRY(find_leaf(tls, vault, host, &leaf, err));

    NameCheck check = {.dialled = host};
    _cleanup_(SSL_freep) SSL *session = SSL_new(tls->toward_guest);
    if (!session || !SSL_use_certificate(session, leaf->certificate) ||
        !SSL_use_PrivateKey(session, leaf->key))
        return fail_tls(err, "cannot use the vault's certificate");
    SSL_set_app_data(session, &check);
    SSL_set_accept_state(session);
    int r = conn_start_tls(guest, TAKE(session), after(HANDSHAKE_TIMEOUT));
    SSL_set_app_data(guest->tls, NULL);

    if (check.differs)
        return fail(err, -EACCES, "the connection is to %s but TLS asks for %s; connect to that name",
                    host->name, check.other);
    if (r == -EPROTO && guest_rejected_certificate())
        return fail(
            err, r,
            "the client does not trust the gateway's certificate; point it at the system's CA bundle");
    if (r == -EPROTO)
        return fail_tls(err, "the client's TLS handshake failed");
    return r < 0 ? fail_code(err, r, "the client's TLS handshake failed") : 0;
}

static int load_roots(SSL_CTX *context) {
    _cleanup_(mapping_free) Str pem = {};
    TRY(sealed_map(ROLE_FD_INPUT, &pem));
    _cleanup_(BIO_freep) BIO *input = BIO_new_mem_buf(pem.ptr, (int)pem.len);
    for (X509 *root; input && (root = PEM_read_bio_X509(input, NULL, NULL, NULL)); X509_free(root))
        X509_STORE_add_cert(SSL_CTX_get_cert_store(context), root);
    return 0;
}

int tls_connect_upstream(GatewayTls *tls, Conn *upstream, const Host *host, Error *err) {
    if (!tls->toward_upstream) {
        tls->toward_upstream = tls_context_new(TLS_client_method());
        SSL_CTX_set_verify(tls->toward_upstream, SSL_VERIFY_PEER, NULL);
        int r = load_roots(tls->toward_upstream);
        if (r < 0)
            return fail_code(err, r, "cannot read the trusted roots");
    }
    _cleanup_(SSL_freep) SSL *session = SSL_new(tls->toward_upstream);
    if (!session || !tls_expect_name(session, host->name))
        return fail_tls(err, "cannot start TLS");
    SSL_set_connect_state(session);
    int r = conn_start_tls(upstream, TAKE(session), after(HANDSHAKE_TIMEOUT));

    long verdict = SSL_get_verify_result(upstream->tls);
    if (verdict != X509_V_OK)
        return fail(err, -EPROTO,
                    "the certificate of %s does not verify: %s; the operator can trust a private CA "
                    "with egress.ca_file in config.yaml",
                    host->name, X509_verify_cert_error_string(verdict));
    return r < 0 ? fail(err, -EPROTO, "TLS with %s failed: %s", host->name,
                        r == -EPROTO ? tls_reason() : strerror(-r))
                 : 0;
}
