#include "client/registry_access.h"

#include <netdb.h>
#include <unistd.h>

#include "async/fiber.h"
#include "async/socket.h"
#include "async/tls.h"
#include "base/alloc.h"
#include "base/log.h"
#include "base/text.h"
#include "client/docker_login.h"
#include "client/trust.h"
#include "config/config.h"
#include "outbound/company_proxy.h"

#define CONNECT_TIMEOUT (30 * SEC)

DEFINE_CLEANUP(struct addrinfo *, freeaddrinfo)

static struct {
    char *authority, *credentials;
} signed_in;

static const char *variable(const char *lower, const char *upper) {
    const char *value = getenv(lower) ?: getenv(upper);
    return value && *value ? value : NULL;
}

static int dial(const Host *host, uint16_t port, Error *err) {
    _cleanup_(freeaddrinfop) struct addrinfo *found = NULL;
    _free_ char *service = xasprintf("%u", port);
    int status = getaddrinfo(host->name, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found),
        fd = -1;
    if (status != 0)
        return fail(err, -EHOSTUNREACH, "cannot resolve %s: %s; check the name", host->name,
                    gai_strerror(status));
    for (const struct addrinfo *address = found; address && fd < 0; address = address->ai_next)
        fd = tcp_connect(address->ai_addr, address->ai_addrlen, after(CONNECT_TIMEOUT));
    return fd < 0 ? fail(err, -EHOSTUNREACH, "cannot connect to %s:%u: %s", host->name, port, error_text(fd))
                  : fd;
}

static int start_tls(Conn *conn, const char *host, Error *err) {
    _cleanup_(SSL_CTX_freep) SSL_CTX *context = tls_client_context_new(STR(""));
    SSL_CTX_set_default_verify_paths(context);
    TRY(trust_load_named(context, err));
    if (tls_connect(context, conn, host, false, after(CONNECT_TIMEOUT), NULL) == 0)
        return 0;
    long verdict = conn->tls ? SSL_get_verify_result(conn->tls) : X509_V_OK;
    if (verdict != X509_V_OK)
        return fail(err, -EPROTO, "the certificate of %s does not verify: %s; name its CA in AIRLOCK_CA_FILE",
                    host, X509_verify_cert_error_string(verdict));
    return fail(err, -EPROTONOSUPPORT,
                "TLS with %s failed; if it speaks plain HTTP, put http:// before its name", host);
}

static int connect_to(const WebUrl *url, bool with_tls, Conn *ret, Error *err) {
    const char *setting =
        with_tls ? variable("https_proxy", "HTTPS_PROXY") : variable("http_proxy", "HTTP_PROXY");
    CompanyProxy proxy = {};
    if (setting && !company_proxy_is_bypassed(variable("no_proxy", "NO_PROXY"), &url->host) &&
        company_proxy_parse(str_from(setting), &proxy) < 0)
        return fail(err, -EINVAL,
                    "HTTPS_PROXY or HTTP_PROXY is malformed; write it like http://proxy.example.com:3128");
    _wiped_ char *authorization = proxy.authorization;
    *ret =
        (Conn){.fd = TRY(proxy.port ? dial(&proxy.host, proxy.port, err) : dial(&url->host, url->port, err))};
    TRY(proxy.port ? company_proxy_connect(&(CompanyProxy){proxy.host, proxy.port, authorization}, ret->fd,
                                           &url->host, url->port, err)
                   : 0);
    return with_tls ? start_tls(ret, url->host.name, err) : 0;
}

static int find_login(const char *authority, RegistryLogin *login, Error *err) {
    if (!signed_in.authority || !streq(signed_in.authority, authority))
        return docker_login_find(authority, login, err);
    buf_append(&login->password, str_from(signed_in.credentials));
    return 0;
}

static int wait_to_retry(usec_t delay, const char *why) {
    log_line("%s; trying again in %u s", why, (unsigned)(delay / SEC));
    return fiber_sleep(delay);
}

RegistryAccess registry_access(void) {
    return (RegistryAccess){
        getenv_nonempty("AIRLOCK_REGISTRY"),         connect_to,        find_login, wait_to_retry,
        "sign in with --username or `docker login`", .reads_disk = true};
}

int registry_sign_in(const char *image, const char *user, Error *err) {
    _buf_ Buf input = {};
    ImageReference reference;
    TRY(image_reference_parse(image, registry_access().mirror, &reference, err));
    int r = isatty(STDIN_FILENO) ? 0 : text_read(STDIN_FILENO, 64 * KIB, &input, err);
    if (r < 0)
        return fail_context(err, r, "cannot read the password from stdin");
    if (buf_len(&input) == 0)
        return fail(err, -EINVAL, "--username needs the password on stdin; pipe it in");
    Str password = buf_str(&input);
    str_strip_suffix(&password, STR("\n"));
    signed_in.authority = xstrdup(reference.authority);
    signed_in.credentials = xasprintf("%s:%.*s", user, (int)password.len, password.ptr);
    return 0;
}
