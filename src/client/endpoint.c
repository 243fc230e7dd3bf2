#include "client/endpoint.h"

#include <fcntl.h>
#include <netdb.h>

#include "async/socket.h"
#include "async/tls.h"
#include "base/alloc.h"
#include "base/home.h"
#include "client/saved_keys.h"
#include "client/trust.h"

#define CONNECT_TIMEOUT (30 * SEC)

typedef struct {
    bool is_tls;
    Str authority;
    char host[256], port[8];
} Url;

DEFINE_CLEANUP(struct addrinfo *, freeaddrinfo)

const char *endpoint_url(void) {
    return getenv_nonempty("AIRLOCK_URL");
}

static int parse_url(Url *url, Error *err) {
    Str rest = str_from(endpoint_url()), host, port;
    url->is_tls = str_strip_prefix(&rest, STR("https://"));
    bool has_scheme = url->is_tls || str_strip_prefix(&rest, STR("http://"));
    str_strip_suffix(&rest, STR("/"));
    url->authority = rest;
    if (str_cut(str_skip(rest, rest.len && rest.ptr[0] == '['), rest.len && rest.ptr[0] == '[' ? ']' : ':',
                &host, &port))
        str_strip_prefix(&port, STR(":"));
    if (!has_scheme || !str_is_word(rest, "-_.:[]") || !STR_COPY(url->host, host) ||
        !STR_COPY(url->port, port.len      ? port
                             : url->is_tls ? STR("443")
                                           : STR("80")))
        return fail(err, -EINVAL, "AIRLOCK_URL is malformed; write it like https://airlock.example.com:7447");
    return 0;
}

static int start_tls(Conn *conn, const Url *url, Error *err) {
    _cleanup_(SSL_CTX_freep) SSL_CTX *context = tls_context_new(TLS_client_method());
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    TRY(trust_load(context, err));

    _cleanup_(SSL_freep) SSL *session = SSL_new(context);
    if (!session || !tls_expect_name(session, url->host))
        return fail_tls(err, "cannot start TLS");
    SSL_set_connect_state(session);
    int r = conn_start_tls(conn, TAKE(session), after(CONNECT_TIMEOUT));
    long verdict = SSL_get_verify_result(conn->tls);
    if (verdict != X509_V_OK)
        return fail(err, -EPROTO, "the certificate of %s does not verify: %s; %s", url->host,
                    X509_verify_cert_error_string(verdict),
                    verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH
                        ? "use one of its names, or have the operator add this one (tls.names in " HOME_CONFIG
                          ")"
                        : "name its CA in AIRLOCK_CA_FILE (a server's own is " HOME_TLS_CA " in its home)");
    return r < 0 ? fail(err, r == -ECONNRESET ? -ENOENT : r,
                        "TLS with %s failed; check the scheme in AIRLOCK_URL", endpoint_url())
                 : 0;
}

static int connect_remotely(Conn *conn, Error *err) {
    Url url;
    _cleanup_(freeaddrinfop) struct addrinfo *found = NULL;
    TRY(parse_url(&url, err));
    int status = getaddrinfo(url.host, url.port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (status != 0)
        return fail(err, -EHOSTUNREACH, "cannot resolve %s: %s; check AIRLOCK_URL", url.host,
                    gai_strerror(status));

    for (const struct addrinfo *address = found; address && conn->fd < 0; address = address->ai_next)
        conn->fd = tcp_connect(address->ai_addr, address->ai_addrlen, after(CONNECT_TIMEOUT));
    if (conn->fd < 0)
        return fail(err, -ENOENT,
                    "cannot connect to %s: %s; check AIRLOCK_URL, and that the server is running",
                    endpoint_url(), error_text(conn->fd));
    return url.is_tls ? start_tls(conn, &url, err) : 0;
}

int endpoint_connect(Conn *conn, Error *err) {
    conn_close(conn);
    if (endpoint_url())
        return connect_remotely(conn, err);

    _free_ char *path = xasprintf("%s/" HOME_API_SOCKET, home_path());
    conn->fd = unix_connect(AT_FDCWD, path);
    if (conn->fd == -EACCES)
        return fail(err, -EACCES, "you may not use %s; run this with sudo, or join the group \"airlock\"",
                    path);
    if (conn->fd == -ENOENT || conn->fd == -ECONNREFUSED)
        return fail(err, conn->fd, "no server is running for %s; start one as root with `sudo airlock serve`",
                    home_path());
    return conn->fd < 0 ? fail_code(err, conn->fd, "cannot connect to %s", path) : 0;
}

static bool is_anonymous;

void endpoint_be_anonymous(void) {
    is_anonymous = true;
}

bool endpoint_is_anonymous(void) {
    return is_anonymous;
}

int endpoint_add_headers(HttpHead *request, Buf *storage, Error *err) {
    const char *key = getenv_nonempty("AIRLOCK_API_KEY"), *tenant = getenv_nonempty("AIRLOCK_TENANT");
    Url url = {.authority = STR("localhost")};
    _buf_ Buf saved = {};
    if (endpoint_url())
        TRY(parse_url(&url, err));
    if (endpoint_url() && !key)
        saved_key_find(endpoint_url(), &saved);
    key = is_anonymous ? NULL : buf_len(&saved) ? buf_cstr(&saved) : key;
    if (str_has_control(str_from(key)) || str_has_control(str_from(tenant)))
        return fail(err, -EINVAL,
                    "AIRLOCK_API_KEY or AIRLOCK_TENANT holds a line break or a control character; remove it");

    http_add_field(request, STR("Host"), url.authority);
    buf_printf(storage, "Bearer %s", key ?: "");
    if (key)
        http_add_field(request, STR("Authorization"), buf_str(storage));
    if (tenant)
        http_add_field(request, STR("Airlock-Tenant"), str_from(tenant));
    return 0;
}
