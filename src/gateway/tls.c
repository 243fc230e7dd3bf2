#include "gateway/tls.h"

#include "base/alloc.h"
#include "base/sealed.h"
#include "wire/role.h"

#define HANDSHAKE_TIMEOUT (2 * MINUTE)
#define VAULT_TIMEOUT (1 * MINUTE)
#define LEAF_LIFE (1 * DAY)

int tls_check_name(const Host *dialled, Str asked, Error *err) {
    Host host;
    if (host_parse(asked, &host, NULL) == 0 && streq(host.name, dialled->name))
        return 0;
    return fail(err, -EACCES, "the connection is to %s but TLS asks for %.*s; connect to that name",
                dialled->name, STR_ARG(asked));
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

typedef struct {
    GatewayTls *tls;
    Rpc *const *vault;
    const Host *dialled;
    Error *misdirection, *err;
    int result;
} Greeting;

static int present(Greeting *greeting, SSL *session) {
    Str asked = str_from(SSL_get_servername(session, TLSEXT_NAMETYPE_host_name));
    Host host = *greeting->dialled;
    if (asked.len > 0 && tls_check_name(&host, asked, greeting->misdirection) < 0)
        host_parse(asked, &host, NULL);

    const Leaf *leaf;
    TRY(find_leaf(greeting->tls, *greeting->vault, &host, &leaf, greeting->err));
    if (!SSL_use_certificate(session, leaf->certificate) || !SSL_use_PrivateKey(session, leaf->key))
        return fail_tls(greeting->err, "cannot use the vault's certificate");
    return 0;
}

/* It may wait, and other fibers share OpenSSL's queue of errors. */
static int on_certificate_needed(SSL *session, void *unused) {
    Greeting *greeting = SSL_get_app_data(session);
    if (!greeting)
        return 0;
    greeting->result = present(greeting, session);
    ERR_clear_error();
    return greeting->result == 0;
}

int tls_accept_guest(GatewayTls *tls, Rpc *const *vault, Conn *guest, const Host *host, Error *misdirection,
                     Error *err) {
    if (!tls->toward_guest) {
        tls->toward_guest = tls_context_new(TLS_server_method());
        tls->leaves = xcalloc(CACHED_LEAVES, sizeof(Leaf));
        tls_accept_http2(tls->toward_guest);
        SSL_CTX_set_cert_cb(tls->toward_guest, on_certificate_needed, NULL);
    }
    Greeting greeting = {tls, vault, host, misdirection, err};
    SSL *session = SSL_new(tls->toward_guest);
    if (!session)
        return fail_tls(err, "cannot start TLS");
    SSL_set_app_data(session, &greeting);
    SSL_set_accept_state(session);
    int r = conn_start_tls(guest, session, after(HANDSHAKE_TIMEOUT));
    SSL_set_app_data(session, NULL);

    TRY(greeting.result);
    if (r == -ECONNRESET || (r == -EPROTO && guest_rejected_certificate()))
        return fail(err, r,
                    "the client %s the gateway's certificate; point it at the system's CA bundle, or give "
                    "the rule for %s `inspect: false`",
                    r == -EPROTO ? "does not trust" : "hung up, and may not trust", host->name);
    if (r == -EPROTO)
        return fail_tls(err, "the client's TLS handshake failed");
    return r < 0 ? fail_code(err, r, "the client's TLS handshake failed") : 0;
}

int tls_connect_upstream(GatewayTls *tls, Conn *upstream, const Host *host, bool offer_http2, Error *err) {
    if (!tls->toward_upstream) {
        _cleanup_(mapping_free) Str roots = {};
        int r = sealed_map(ROLE_FD_INPUT, &roots);
        if (r < 0)
            return fail_code(err, r, "cannot read the trusted roots");
        tls->toward_upstream = tls_client_context_new(roots);
    }
    return tls_connect(tls->toward_upstream, upstream, host->name, offer_http2, after(HANDSHAKE_TIMEOUT),
                       err);
}
