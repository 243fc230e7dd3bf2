#include "protocol/fleet_tls.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/x509v3.h>

#include "async/socket.h"
#include "base/alloc.h"
#include "crypto/certificate.h"

#define PREAMBLE STR("\0airlock-fleet 1\n")
#define CONNECT_TIMEOUT (3 * SEC)
#define HANDSHAKE_TIMEOUT (10 * SEC)

enum {
    SILENCE_SECONDS = 10 /* after which a connection counts as cut */
};

int node_name_check(Str name, Error *err) {
    bool is_valid = str_is_word(name, "-.") && name.len <= NODE_NAME_MAX && is_alnum(name.ptr[0]) &&
                    is_alnum(name.ptr[name.len - 1]) && !memmem(name.ptr, name.len, "..", 2);
    for (size_t i = 0; i < name.len; i++)
        is_valid &= to_lower(name.ptr[i]) == name.ptr[i];
    return is_valid
               ? 0
               : fail(
                     err, -EINVAL,
                     "\"%.*s\" cannot name a node; use up to %d lower-case letters, digits, hyphens and dots",
                     STR_ARG(name), NODE_NAME_MAX);
}

int fleet_tls_context_new(Str identity, Str ca, SSL_CTX **ret, Error *err) {
    _cleanup_(SSL_CTX_freep) SSL_CTX *context = tls_context_new(TLS_method());
    _cleanup_(X509_freep) X509 *authority = tls_parse_certificate(ca);
    _key_pair_ KeyPair own = {};
    SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    if (!authority || !X509_STORE_add_cert(SSL_CTX_get_cert_store(context), authority) ||
        (identity.len > 0 &&
         (!key_pair_parse(identity, &own) || !SSL_CTX_use_certificate(context, own.certificate) ||
          !SSL_CTX_use_PrivateKey(context, own.key))))
        return fail_tls(err, "cannot use the fleet's certificates");
    SSL_CTX_free(*ret);
    *ret = TAKE(context);
    return 0;
}

void fleet_address_add(Strv *list, const Address *address, uint16_t port) {
    strv_addf(list, address_is_ipv4(address) ? "%s:%u" : "[%s]:%u", address_format(address).text, port);
}

int fleet_address_parse(Str address, Str *host, uint16_t *port, Error *err) {
    const char *colon = address.len ? memrchr(address.ptr, ':', address.len) : NULL;
    Str name = {address.ptr, colon ? (size_t)(colon - address.ptr) : 0};
    bool is_bracketed = str_strip_prefix(&name, STR("["));
    uint64_t number = 0;
    if (!colon || address.len >= FLEET_ADDRESS_SIZE || is_bracketed != str_strip_suffix(&name, STR("]")) ||
        !str_is_word(name, is_bracketed ? ":." : "-._") ||
        str_to_u64(str_skip(address, (size_t)(colon + 1 - address.ptr)), UINT16_MAX, &number) < 0 ||
        number == 0)
        return fail(err, -EINVAL, "\"%.*s\" is not an address; write it like host.example.com:7447",
                    STR_ARG(address));
    *host = name;
    *port = (uint16_t)number;
    return 0;
}

/* The kernel notices a cut link, so an idle connection costs the process nothing. */
static void watch_for_silence(int fd) {
    tcp_tune(fd);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){SILENCE_SECONDS / 2}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){SILENCE_SECONDS * 1000}, sizeof(int));
}

typedef struct {
    char *host, *port;
    struct addrinfo *found;
    int status;
} Lookup;

static int look_up_now(void *argument) {
    Lookup *lookup = argument;
    const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    lookup->status = getaddrinfo(lookup->host, lookup->port, &hints, &lookup->found);
    return 0;
}

int fleet_dial(const char *address, Error *err) {
    Str name;
    uint16_t number;
    TRY(fleet_address_parse(str_from(address), &name, &number, err));
    _free_ char *host = str_dup(name), *port = xasprintf("%u", number);
    Lookup lookup = {host, port};
    TRY(fiber_offload(look_up_now, &lookup));
    if (lookup.status != 0)
        return fail(err, ERR_UNAVAILABLE, "cannot resolve %s: %s", host, gai_strerror(lookup.status));

    int fd = -EHOSTUNREACH;
    for (const struct addrinfo *each = lookup.found; each && fd < 0 && fd != -ECANCELED; each = each->ai_next)
        fd = tcp_connect(each->ai_addr, each->ai_addrlen, after(CONNECT_TIMEOUT));
    freeaddrinfo(lookup.found);
    if (fd < 0)
        return fail(err, fd == -ECANCELED ? fd : ERR_UNAVAILABLE, "cannot connect to %s: %s", address,
                    error_text(fd));
    watch_for_silence(fd);
    return fd;
}

int fleet_connect(SSL_CTX *context, const char *address, const char *name, Conn *ret, Error *err) {
    /* The session holds on to the context, which may be replaced while this yields. */
    _cleanup_(SSL_freep) SSL *session = SSL_new(context);
    if (!session || !tls_expect_name(session, name))
        return fail_tls(err, "cannot start TLS");
    SSL_set_connect_state(session);
    ret->fd = TRY(fleet_dial(address, err));
    usec_t deadline = after(HANDSHAKE_TIMEOUT);
    int r = conn_write(ret, PREAMBLE, deadline) ?: conn_start_tls(ret, TAKE(session), deadline);
    if (r >= 0 || r == -ECANCELED)
        return r;
    long verdict = ret->tls ? SSL_get_verify_result(ret->tls) : X509_V_OK;
    return fail(err, ERR_UNAVAILABLE, "%s is not the machine of this fleet that it should be: %s", address,
                verdict != X509_V_OK ? X509_verify_cert_error_string(verdict)
                : r == -EPROTO       ? tls_reason()
                                     : error_text(r));
}

int fleet_is_calling(const Conn *conn) {
    char first;
    TRY(fd_wait(conn->fd, POLLIN, after(HANDSHAKE_TIMEOUT)));
    return recv(conn->fd, &first, 1, MSG_PEEK) == 1 && first == '\0';
}

int fleet_accept(SSL_CTX *const *context, Conn *conn) {
    usec_t deadline = after(HANDSHAKE_TIMEOUT);
    for (Str rest = PREAMBLE; rest.len > 0;) {
        char bytes[32];
        TRY(fd_wait(conn->fd, POLLIN, deadline));
        ssize_t n = recv(conn->fd, bytes, rest.len, 0);
        if (n <= 0 || !str_strip_prefix(&rest, (Str){bytes, (size_t)n}))
            return -EPROTO;
    }
    SSL *session = *context ? SSL_new(*context) : NULL;
    if (!session)
        return -EAGAIN;
    SSL_set_accept_state(session);
    watch_for_silence(conn->fd);
    return conn_start_tls(conn, session, deadline);
}

Sha256 public_key_digest(const EVP_PKEY *key) {
    uint8_t *der = NULL;
    int length = i2d_PUBKEY(key, &der);
    Sha256 digest = length > 0 ? sha256((Str){(const char *)der, (size_t)length}) : (Sha256){};
    OPENSSL_free(der);
    return digest;
}

FleetIdentity fleet_peer_identity(const Conn *conn) {
    FleetIdentity identity = {};
    const X509 *certificate = SSL_get0_peer_certificate(conn->tls);
    if (!certificate || SSL_get_verify_result(conn->tls) != X509_V_OK)
        return identity;
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    const GENERAL_NAME *first = sk_GENERAL_NAME_value(names, 0);
    if (sk_GENERAL_NAME_num(names) == 1 && first->type == GEN_DNS) {
        Str name = {(const char *)first->d.dNSName->data, (size_t)first->d.dNSName->length};
        identity.is_control = str_equal(name, STR(CONTROL_TLS_NAME));
        if (str_strip_suffix(&name, STR(NODE_TLS_SUFFIX)) && node_name_check(name, NULL) == 0)
            STR_COPY(identity.node, name);
        identity.key = public_key_digest(X509_get0_pubkey(certificate));
    }
    GENERAL_NAMES_free(names);
    return identity;
}

int join_token_parse(Str text, JoinToken *ret, Error *err) {
    JoinToken token = {};
    while (str_strip_suffix(&text, STR("\n")) || str_strip_suffix(&text, STR("\r"))) {
    }
    text = str_trim(text);
    const char *dot =
        str_strip_prefix(&text, STR(JOIN_TOKEN_PREFIX)) ? memrchr(text.ptr, '.', text.len) : NULL;
    if (dot) {
        token.secret = str_head(text, (size_t)(dot - text.ptr));
        token.ca_digest = str_skip(text, token.secret.len + 1);
    }
    if (!str_is_word(token.secret, "-_.") || !str_is_word(token.ca_digest, "") ||
        token.ca_digest.len != (size_t)2 * SHA256_SIZE)
        return fail(
            err, -EINVAL,
            "AIRLOCK_JOIN_TOKEN is not a whole join token; set it to what `airlock node token` prints");
    *ret = token;
    return 0;
}
