#include "gateway/tls/handshake.h"

#include "base/alloc.h"
#include "base/memfd.h"
#include "crypto/certificate.h"
#include "protocol/startup.h"

#define HANDSHAKE_TIMEOUT (2 * MINUTE)
#define PROBE_TIMEOUT (30 * SEC)
#define VAULT_TIMEOUT (1 * MINUTE)
#define LEAF_LIFE (1 * DAY)

int tls_check_name(const Host *dialled, Str asked, Error *err) {
    Host host;
    if (host_parse(asked, &host, NULL) == 0 && streq(host.name, dialled->name))
        return 0;
    return fail(err, -EACCES, "the connection is to %s but TLS asks for %.*s; connect to that name",
                dialled->name, STR_ARG(asked));
}

/* `*ret` is valid until the caller next yields. */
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
    X509_free(leaf->issuer);
    *leaf = (Leaf){xstrdup(host->name), tls_parse_key(pem), tls_parse_certificate(pem),
                   certificate_parse_second(pem), clock_wall() + LEAF_LIFE};
    *ret = leaf;
    return 0;
}

static bool guest_rejected_certificate(void) {
    int alert = ERR_GET_REASON(ERR_peek_last_error()) - SSL_AD_REASON_OFFSET;
    return alert == SSL_AD_UNKNOWN_CA || alert == SSL_AD_BAD_CERTIFICATE ||
           alert == SSL_AD_CERTIFICATE_UNKNOWN;
}

typedef struct {
    GatewayTls *tls;
    Rpc *const *vault;
    const Host *dialled;
    Error *sni_mismatch, *err;
    int result;
} GuestHandshake;

static int present_certificate(GuestHandshake *handshake, SSL *session) {
    Str asked = str_from(SSL_get_servername(session, TLSEXT_NAMETYPE_host_name));
    Host host = *handshake->dialled;
    if (asked.len > 0 && tls_check_name(&host, asked, handshake->sni_mismatch) < 0)
        host_parse(asked, &host, NULL);

    const Leaf *leaf;
    TRY(find_leaf(handshake->tls, *handshake->vault, &host, &leaf, handshake->err));
    if (!SSL_use_certificate(session, leaf->certificate) || !SSL_use_PrivateKey(session, leaf->key) ||
        (leaf->issuer && !SSL_add1_chain_cert(session, leaf->issuer)))
        return fail_tls(handshake->err, "cannot use the vault's certificate");
    return 0;
}

/* This yields, and all fibers share OpenSSL's error queue, so the queue is cleared afterwards. */
static int on_certificate_needed(SSL *session, void *unused) {
    GuestHandshake *handshake = SSL_get_app_data(session);
    if (!handshake)
        return 0;
    handshake->result = present_certificate(handshake, session);
    ERR_clear_error();
    return handshake->result == 0;
}

static SSL_CTX *guest_context_new(GatewayTls *tls) {
    SSL_CTX *context = tls_context_new(TLS_server_method());
    tls->leaves = tls->leaves ?: xcalloc(CACHED_LEAVES, sizeof(Leaf));
    SSL_CTX_set_cert_cb(context, on_certificate_needed, NULL);
    return context;
}

static int accept_guest(SSL_CTX *context, GuestHandshake handshake, Conn *guest) {
    Error *err = handshake.err;
    SSL *session = SSL_new(context);
    if (!session)
        return fail_tls(err, "cannot start TLS");
    SSL_set_app_data(session, &handshake);
    SSL_set_accept_state(session);
    int r = conn_start_tls(guest, session, after(HANDSHAKE_TIMEOUT));
    SSL_set_app_data(session, NULL);

    TRY(handshake.result);
    if (r == -ECONNRESET || (r == -EPROTO && guest_rejected_certificate()))
        return fail(err, r,
                    "the client %s the gateway's certificate; point it at the system's CA bundle, or give "
                    "the rule for %s `inspect: false`",
                    r == -EPROTO ? "does not trust" : "hung up, and may not trust", handshake.dialled->name);
    if (r == -EPROTO)
        return fail_tls(err, "the client's TLS handshake failed");
    return r < 0 ? fail_code(err, r, "the client's TLS handshake failed") : 0;
}

int tls_accept_guest(GatewayTls *tls, Rpc *const *vault, Conn *guest, const Host *host, Error *sni_mismatch,
                     Error *err) {
    if (!tls->guest_context)
        tls_accept_http2(tls->guest_context = guest_context_new(tls));
    return accept_guest(tls->guest_context, (GuestHandshake){tls, vault, host, sni_mismatch, err}, guest);
}

/* A PostgreSQL client that begins with TLS insists on this answer. MySQL's clients do not use ALPN. */
static int select_postgres(SSL *session, const unsigned char **chosen, unsigned char *length,
                           const unsigned char *offered, unsigned offered_length, void *unused) {
    static const uint8_t ours[] = "\x0a"
                                  "postgresql";
    int r = SSL_select_next_proto((unsigned char **)chosen, length, ours, sizeof(ours) - 1, offered,
                                  offered_length);
    return r == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

int tls_accept_database_guest(GatewayTls *tls, Rpc *const *vault, Conn *guest, const Host *host, Error *err) {
    Error sni_mismatch = {};
    if (!tls->database_guest_context)
        SSL_CTX_set_alpn_select_cb(tls->database_guest_context = guest_context_new(tls), select_postgres,
                                   NULL);
    TRY(accept_guest(tls->database_guest_context, (GuestHandshake){tls, vault, host, &sni_mismatch, err},
                     guest));
    return sni_mismatch.message[0] ? fail(err, -EACCES, "%s", sni_mismatch.message) : 0;
}

static int load_roots(GatewayTls *tls, Error *err) {
    if (tls->upstream_context)
        return 0;
    _cleanup_(mapping_free) Str roots = {};
    int r = memfd_map(STARTUP_FD_INPUT, &roots);
    if (r < 0)
        return fail_code(err, r, "cannot read the trusted roots");
    tls->upstream_context = tls_client_context_new(roots);
    return 0;
}

int tls_connect_upstream(GatewayTls *tls, Conn *upstream, const Host *host, bool offer_http2, Error *err) {
    TRY(load_roots(tls, err));
    return tls_connect(tls->upstream_context, upstream, host->name, offer_http2, after(HANDSHAKE_TIMEOUT),
                       err);
}

int tls_connect_database(GatewayTls *tls, Conn *upstream, const Host *host, bool may_be_unverified,
                         Error *err) {
    TRY(load_roots(tls, err));
    if (!tls->database_context) {
        tls->database_context = tls_context_new(TLS_client_method());
        SSL_CTX_set1_cert_store(tls->database_context, SSL_CTX_get_cert_store(tls->upstream_context));
        SSL_CTX_set_verify(tls->database_context, SSL_VERIFY_PEER, NULL);
        SSL_CTX_set_alpn_protos(tls->database_context, NULL, 0);
    }
    if (!may_be_unverified)
        return tls_connect(tls->database_context, upstream, host->name, false, after(HANDSHAKE_TIMEOUT), err)
                   ?: 1;

    _cleanup_(SSL_freep) SSL *session = SSL_new(tls->database_context);
    if (!session || !tls_expect_name(session, host->name))
        return fail_tls(err, "cannot start TLS");
    SSL_set_verify(session, SSL_VERIFY_NONE, NULL);
    SSL_set_connect_state(session);
    int r = conn_start_tls(upstream, TAKE(session), after(HANDSHAKE_TIMEOUT));
    if (r < 0)
        return fail(err, r, "TLS with %s failed: %s", host->name,
                    r == -EPROTO ? tls_reason() : error_text(r));
    return SSL_get0_peer_certificate(upstream->tls) && SSL_get_verify_result(upstream->tls) == X509_V_OK;
}

static int on_certificate_wanted(SSL *session, void *probe) {
    ((TlsProbe *)probe)->wants_certificate = true;
    return 1;
}

/* Continues after each verification error, so that one does not hide another. */
static int on_verified(int is_valid, X509_STORE_CTX *store) {
    TlsProbe *probe =
        SSL_get_app_data(X509_STORE_CTX_get_ex_data(store, SSL_get_ex_data_X509_STORE_CTX_idx()));
    int fault = is_valid ? X509_V_OK : X509_STORE_CTX_get_error(store);
    if (fault == X509_V_ERR_HOSTNAME_MISMATCH || fault == X509_V_ERR_IP_ADDRESS_MISMATCH)
        probe->names_host = false;
    else if (fault != X509_V_OK && fault != X509_V_ERR_CERT_HAS_EXPIRED &&
             fault != X509_V_ERR_CERT_NOT_YET_VALID)
        probe->is_trusted = false;
    return 1;
}

int tls_probe_upstream(GatewayTls *tls, Conn *upstream, const Host *host, TlsOffer offer, TlsProbe *ret,
                       Error *err) {
    Str protocols = offer.http2 ? STR("\x02h2\x08http/1.1") : STR("\x08http/1.1");
    *ret = (TlsProbe){.is_trusted = true, .names_host = true};
    TRY(load_roots(tls, err));
    _cleanup_(SSL_freep) SSL *session = SSL_new(tls->upstream_context);
    if (!session || !tls_expect_name(session, host->name))
        return fail_tls(err, "cannot start TLS");
    if (!offer.name)
        SSL_set_tlsext_host_name(session, NULL);

    /* An old database server may support nothing newer. It will be relayed, so its own client decides
     * whether that is acceptable. */
    SSL_set_min_proto_version(session, TLS1_VERSION);
    SSL_set_security_level(session, 0);
    SSL_set_options(session, SSL_OP_LEGACY_SERVER_CONNECT);
    SSL_set_alpn_protos(session, (const uint8_t *)protocols.ptr, (unsigned)protocols.len);
    SSL_set_app_data(session, ret);
    SSL_set_verify(session, SSL_VERIFY_PEER, on_verified);
    SSL_set_cert_cb(session, on_certificate_wanted, ret);
    SSL_set_connect_state(session);
    int r = conn_start_tls(upstream, TAKE(session), after(PROBE_TIMEOUT));

    const uint8_t *protocol;
    unsigned length;
    SSL_get0_alpn_selected(upstream->tls, &protocol, &length);
    ret->offers_http = length > 0;
    ret->refuses_http =
        r == -EPROTO && ERR_GET_REASON(ERR_peek_last_error()) == SSL_R_TLSV1_ALERT_NO_APPLICATION_PROTOCOL;
    if (r >= 0 || r == -ECANCELED)
        return r;
    return fail(
        err, r == -ECONNRESET ? -EPROTO : r,
        "TLS with %s failed: %s; to let the client make its own handshake, give its rule `inspect: false`",
        host->name, r == -EPROTO ? tls_reason() : error_text(r));
}
