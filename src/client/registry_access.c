#include "client/registry_access.h"

#include <netdb.h>

#include "async/socket.h"
#include "async/subprocess.h"
#include "async/tls.h"
#include "base/alloc.h"
#include "base/text.h"
#include "client/trust.h"
#include "config/config.h"
#include "crypto/primitives.h"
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

/* A credential helper that has nothing for this registry fails, and the pull is then anonymous. */
static void ask_credential_helper(const char *helper, const char *registry, Buf *out) {
    _free_ char *path = xasprintf("PATH=%s", getenv("PATH") ?: "/usr/bin"),
                *program = xasprintf("docker-credential-%s", helper);
    _buf_ Buf text = {};
    json_auto_t *answer = NULL;
    const Subprocess tool = {.argv = ARGV("env", path, program, "get"),
                             .input = str_from(registry),
                             .output = &text,
                             .timeout = MINUTE};
    if (str_is_word(str_from(helper), "-_") && subprocess_run(&tool, NULL) == 0 &&
        json_parse_object(buf_str(&text), &answer, NULL) == 0)
        buf_printf(out, "%s:%s", json_text(answer, "Username"), json_text(answer, "Secret"));
}

/* The keys in Docker's config.json are host names or URLs. */
static const json_t *find_entry(json_t *entries, const char *authority) {
    const char *key;
    const json_t *entry;
    json_object_foreach(entries, key, entry) {
        const char *host = strstr(key, "://") ? strstr(key, "://") + 3 : key;
        if (str_equal_nocase((Str){host, strcspn(host, "/")}, str_from(authority)))
            return entry;
    }
    return NULL;
}

static int find_credentials(const char *authority, Buf *out, Error *err) {
    if (signed_in.authority && streq(signed_in.authority, authority)) {
        buf_append(out, str_from(signed_in.credentials));
        return 0;
    }
    const char *folder = getenv("DOCKER_CONFIG");
    _free_ char *path = xasprintf("%s%s/config.json", folder ?: getenv("HOME") ?: "", folder ? "" : "/.docker");
    _buf_ Buf text = {};
    json_auto_t *config = NULL;
    int r = text_read_file(path, MIB, &text, err);
    if (r < 0 || buf_len(&text) == 0)
        return r == -EILSEQ ? fail_context(err, r, "cannot read %s", path) : 0;
    Error why;
    if (json_parse_object(buf_str(&text), &config, &why) < 0)
        return fail(err, -EINVAL, "%s is malformed (%s); correct it, or sign in with --username", path,
                    why.message);
    if (base64_decode(
            out, str_from(json_text(find_entry(json_object_get(config, "auths"), authority), "auth"))) < 0)
        return fail(err, -EINVAL,
                    "the \"auth\" for %s in %s is not base64; correct it, or sign in with --username",
                    authority, path);
    if (buf_len(out) == 0)
        ask_credential_helper(json_string_value(find_entry(json_object_get(config, "credHelpers"), authority))
                                  ?: json_text(config, "credsStore"),
                              authority, out);
    return 0;
}

RegistryAccess registry_access(void) {
    return (RegistryAccess){getenv("AIRLOCK_REGISTRY"), connect_to, find_credentials,
                            "sign in with --username or `docker login`"};
}

void registry_sign_in(const char *authority, const char *user, Str password) {
    signed_in.authority = xstrdup(authority);
    signed_in.credentials = xasprintf("%s:%.*s", user, (int)password.len, password.ptr);
}
