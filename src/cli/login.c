/* `airlock login` and `logout`. The provider sends the browser back to a port on loopback (RFC 8252). Where
 * the browser is on another machine, the person pastes the address that it was sent to. */
#include <unistd.h>

#include "async/socket.h"
#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/common/print.h"
#include "client/endpoint.h"
#include "client/saved_keys.h"
#include "crypto/primitives.h"
#include "http/url.h"
#include "policy/host.h"

#define SIGN_IN_TIME (10 * MINUTE)
#define REQUEST_TIMEOUT (10 * SEC)
#define DEFAULT_PORT "7450"

enum {
    MAX_CLIENTS = 16,
    MAX_PASTED = 64 * KIB,
};

typedef struct {
    RandomHex state, nonce, verifier;
    int listener;
    Buf authorization_url;
    Buf target; /* that the provider has sent the browser to */
    Cond returned;
} SignIn;

static void sign_in_free(SignIn *sign_in) {
    fd_close(&sign_in->listener);
    buf_free(&sign_in->authorization_url);
    buf_free(&sign_in->target);
}

/* Any page can make a browser ask this port, but only the provider knows the state. */
static bool take_if_ours(SignIn *sign_in, Str target) {
    _buf_ Buf state = {};
    url_query_get(target, STR("state"), &state);
    if (buf_len(&sign_in->target) > 0 || !constant_time_equal(buf_str(&state), str_from(sign_in->state.text)))
        return false;
    buf_append(&sign_in->target, target);
    cond_broadcast(&sign_in->returned);
    return true;
}

static void answer_browser(void *sign_in, int fd) {
    _conn_ Conn conn = {.fd = fd};
    _head_ HttpHead request = {}, response = {};
    if (http_read_request(&conn, &request, after(REQUEST_TIMEOUT), NULL) < 0)
        return;
    bool is_ours = take_if_ours(sign_in, request.target);
    response.status = is_ours ? 200 : 404;
    http_add_field(&response, STR("Content-Type"), STR("text/plain; charset=utf-8"));
    http_add_field(&response, STR("Connection"), STR("close"));
    http_send(&conn, &response,
              is_ours ? STR("You can close this tab, and go back to the terminal.\n")
                      : STR("That is not this sign-in.\n"),
              after(REQUEST_TIMEOUT));
}

static void accept_browsers(void *argument) {
    SignIn *sign_in = argument;
    _group_ FiberGroup clients = {};
    socket_serve(sign_in->listener, &clients, MAX_CLIENTS, answer_browser, sign_in);
}

/* A terminal gives a line for each read. */
static void read_pasted(void *sign_in) {
    _free_ char *line = xcalloc(1, MAX_PASTED);
    for (ssize_t n;
         fd_wait(STDIN_FILENO, POLLIN, NEVER) == 0 && (n = read(STDIN_FILENO, line, MAX_PASTED - 1)) > 0;) {
        line[n] = '\0';
        if (!take_if_ours(sign_in, str_trim((Str){line, strcspn(line, "#\r\n")})))
            log_line("that is not where this sign-in led; paste the whole address from the browser");
    }
}

static void open_browser(void *argument) {
    SignIn *sign_in = argument;
    if (isatty(STDERR_FILENO) && (getenv_nonempty("DISPLAY") || getenv_nonempty("WAYLAND_DISPLAY")))
        subprocess_run(
            &(Subprocess){.argv = ARGV("setsid", "--fork", "xdg-open", buf_cstr(&sign_in->authorization_url)),
                          .timeout = REQUEST_TIMEOUT},
            NULL);
}

static int listen_on_loopback(const Args *args, Error *err) {
    uint16_t port;
    TRY(port_parse(str_from(args_get(args, "port") ?: DEFAULT_PORT), &port, err));
    const struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    _close_ int fd = tcp_bind((const struct sockaddr *)&address, sizeof(address));
    if (fd < 0 || listen(fd, MAX_CLIENTS) < 0)
        return fail(
            err, -EADDRINUSE,
            "cannot listen on the port %u; end the other sign-in, or give a --port that the provider allows",
            port);
    return fd_take(&fd);
}

/* Or this server could take the code to the one that it names. */
static int check_own_url(const char *url, Error *err) {
    WebUrl named, dialled;
    int is_tls = url_parse_web(str_from(url), &named, NULL);
    if (is_tls < 0 || is_tls != url_parse_web(str_from(endpoint_url()), &dialled, NULL) ||
        named.port != dialled.port || !streq(named.host.name, dialled.host.name))
        return fail(err, -EACCES,
                    "the server signs people in only as %.200s; if you trust that address put it in "
                    "AIRLOCK_URL, or ask the operator to set `url` in config.yaml",
                    url);
    return 0;
}

static int make_authorization_url(SignIn *sign_in, const json_t *provider, const char *redirect_uri,
                                  Error *err) {
    const char *endpoint = json_text(provider, "authorization_endpoint");
    uint8_t digest[SHA256_SIZE];
    _buf_ Buf challenge = {};
    if (url_parse_web(str_from(endpoint), &(WebUrl){}, NULL) < 0 || str_has_control(str_from(endpoint)))
        return fail(err, -EPROTO, "the server names no provider to sign in at; upgrade it");
    TRY(check_own_url(json_text(provider, "url"), err));
    _free_ char *bound = xasprintf("%s %s", json_text(provider, "url"), sign_in->nonce.text);
    sha256_raw(str_from(sign_in->verifier.text), digest);
    base64url_encode(&challenge, (Str){(const char *)digest, sizeof(digest)});
    _free_ char *query =
        api_path("response_type=code&client_id={}&scope={}&redirect_uri={}&state={}&nonce={}&code_challenge={"
                 "}&code_challenge_method=S256",
                 json_text(provider, "client_id"), json_text(provider, "scope"), redirect_uri,
                 sign_in->state.text, sha256(str_from(bound)).hex, buf_cstr(&challenge));
    buf_printf(&sign_in->authorization_url, "%s%c%s", endpoint, strchr(endpoint, '?') ? '&' : '?', query);
    return 0;
}

static int await_code(SignIn *sign_in, Buf *code, Error *err) {
    _group_ FiberGroup waiting = {};
    fprintf(stderr, "Sign in at this address:\n\n%s\n\n", buf_cstr(&sign_in->authorization_url));
    fiber_spawn(&waiting, accept_browsers, sign_in);
    fiber_spawn(&waiting, open_browser, sign_in);
    if (isatty(STDIN_FILENO)) {
        fputs("If your browser is on another machine, it will end at a page that it cannot open. Paste that "
              "page's address here.\n",
              stderr);
        fiber_spawn(&waiting, read_pasted, sign_in);
    }
    if (cond_wait(&sign_in->returned, after(SIGN_IN_TIME)) < 0)
        return fail(err, -ETIMEDOUT, "nobody signed in within ten minutes; run `airlock login` again");

    _buf_ Buf why = {};
    if (url_query_get(buf_str(&sign_in->target), STR("code"), code))
        return 0;
    if (!url_query_get(buf_str(&sign_in->target), STR("error_description"), &why))
        url_query_get(buf_str(&sign_in->target), STR("error"), &why);
    return fail(err, -EACCES, "the provider refused the sign-in (%.300s); try again, or ask its admin",
                buf_cstr(&why));
}

static int require_url(Error *err) {
    return endpoint_url()
               ? 0
               : fail(err, -EINVAL, "that is for a server on the network; put its URL in AIRLOCK_URL");
}

static int login(const Args *args, Error *err) {
    _cleanup_(sign_in_free) SignIn sign_in = {random_hex(16), random_hex(16), random_hex(32), -1};
    json_auto_t *provider = NULL, *session = NULL;
    _buf_ Buf code = {};
    TRY(require_url(err));
    bool has_other_key = getenv_nonempty("AIRLOCK_API_KEY");
    endpoint_be_anonymous();
    TRY(api_call("GET", "/v1/sso", NULL, &provider, err));
    sign_in.listener = TRY(listen_on_loopback(args, err));
    _free_ char *redirect_uri = xasprintf("http://127.0.0.1:%u/", tcp_local_port(sign_in.listener));
    TRY(make_authorization_url(&sign_in, provider, redirect_uri, err));
    TRY(await_code(&sign_in, &code, err));

    const char *tenant = args_get(args, "tenant") ?: getenv_nonempty("AIRLOCK_TENANT");
    TRY(api_call("POST", "/v1/sso/sessions",
                 json_pack("{so, ss, ss, ss, so*}", "code", json_lossy(buf_str(&code)), "code_verifier",
                           sign_in.verifier.text, "redirect_uri", redirect_uri, "nonce", sign_in.nonce.text,
                           "tenant", tenant ? json_sanitized(str_from(tenant)) : NULL),
                 &session, err));
    TRY(saved_key_store(endpoint_url(), json_text(session, "key"), err));
    json_object_del(session, "key");
    print_object(args, session);
    if (has_other_key)
        log_line("AIRLOCK_API_KEY is set, and is used instead of this sign-in; unset it");
    return 0;
}

/* A key that has expired is refused, and is forgotten all the same. */
static int logout(const Args *args, Error *err) {
    _buf_ Buf key = {};
    TRY(require_url(err));
    saved_key_find(endpoint_url(), &key);
    if (buf_len(&key) == 0)
        return 0;
    setenv("AIRLOCK_API_KEY", buf_cstr(&key), true);
    int r = api_call("DELETE", "/v1/sso/session", NULL, NULL, err);
    TRY(r == ERR_REFUSED && api_call("GET", "/v1", NULL, NULL, NULL) == ERR_REFUSED ? 0 : r);
    return saved_key_store(endpoint_url(), NULL, err);
}

static const Option login_options[] = {
    {"tenant", 0, "TENANT", "which of your tenants to work in (default: the first that the server lists)"},
    {"port", 0, "PORT",
     "where on loopback the provider sends your browser back to (default: " DEFAULT_PORT ")"},
    {},
};

const CliCommand login_commands[] = {
    {"login",
     "",
     "Sign in to the server in AIRLOCK_URL with your company's login",
     "airlock login",
     {login_options, json_options},
     login},
    {"logout", "", "End that sign-in", "airlock logout", {}, logout},
    {},
};
