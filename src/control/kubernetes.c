#include "control/kubernetes.h"

#include "base/fd.h"
#include "base/fs.h"
#include "control/control.h"
#include "http/http1_io.h"

#define POD_CREDENTIALS "/var/run/secrets/kubernetes.io/serviceaccount"
#define AUDIENCE "airlock"
#define POD_NAME_CLAIM "authentication.kubernetes.io/pod-name"
#define TIMEOUT (8 * SEC)
#define PUBLICATION_INTERVAL (1 * MINUTE)

enum {
    MAX_FILE = 1 * MIB,
    MAX_ANSWER = 4 * MIB,
};

/* They are read for each request, since the kubelet replaces the token. */
typedef struct {
    const char *folder;
    Buf token, ca, namespace;
} PodCredentials;

static void credentials_free(PodCredentials *credentials) {
    buf_free(&credentials->token);
    buf_free(&credentials->ca);
    buf_free(&credentials->namespace);
}

static int read_files(void *argument) {
    PodCredentials *credentials = argument;
    _close_ int folder = TRY(open_folder(AT_FDCWD, credentials->folder));
    TRY(read_file(folder, "token", MAX_FILE, &credentials->token));
    TRY(read_file(folder, "ca.crt", MAX_FILE, &credentials->ca));
    return read_file(folder, "namespace", MAX_FILE, &credentials->namespace);
}

static int credentials_read(const Service *service, PodCredentials *ret, Error *err) {
    ret->folder = service->config->kubernetes.credentials ?: POD_CREDENTIALS;
    int r = fiber_offload(read_files, ret);
    return r < 0 ? fail_code(err, r, "cannot read the pod's token, ca.crt and namespace in %s", ret->folder)
                 : 0;
}

static Str first_line(Buf *text) {
    return str_head(buf_str(text), strcspn(buf_cstr(text), "\r\n"));
}

static int connect_to_api(const PodCredentials *credentials, const char *address, const char *host, Conn *ret,
                          Error *err) {
    _cleanup_(SSL_CTX_freep) SSL_CTX *context = tls_client_context_new(buf_str(&credentials->ca));
    ret->fd = TRY(fleet_dial(address, err));
    return tls_connect(context, ret, host, false, after(TIMEOUT), err);
}

static int exchange(Conn *conn, HttpHead *request, const json_t *body, json_t **ret, Error *err) {
    usec_t deadline = after(TIMEOUT);
    _head_ HttpHead response = {};
    _buf_ Buf sent = {}, received = {};
    json_auto_t *answer = NULL;
    json_append(&sent, body);
    TRY(http_send(conn, request, buf_str(&sent), deadline));
    TRY(http_read_response(conn, request->method, &response, deadline, err));
    _body_ HttpBody content = http_body_start(&response);
    TRY(http_read_body(conn, &content, MAX_ANSWER, &received, deadline, err));
    json_parse_object(buf_str(&received), &answer, NULL);
    if (response.status / 100 != 2 || !answer)
        return fail(err, -EPROTO, "it answered %u: %.400s", (unsigned)response.status,
                    json_text(answer, "message"));
    *ret = TAKE(answer);
    return 0;
}

static int call_api(PodCredentials *credentials, const char *method, const char *path, const json_t *body,
                    json_t **ret, Error *err) {
    const char *host = getenv_nonempty("KUBERNETES_SERVICE_HOST"),
               *port = getenv_nonempty("KUBERNETES_SERVICE_PORT");
    if (!host || !port)
        return fail(err, ERR_UNAVAILABLE,
                    "KUBERNETES_SERVICE_HOST or _PORT is not set; run the control server in a pod, or remove "
                    "`kubernetes` from its config.yaml");
    const Str token = first_line(&credentials->token);
    _free_ char *address = xasprintf(strchr(host, ':') ? "[%s]:%s" : "%s:%s", host, port),
                *authorization = xasprintf("Bearer %.*s", (int)token.len, token.ptr);
    _conn_ Conn conn = CONN_CLOSED;
    _head_ HttpHead request = {str_from(method), str_from(path)};
    http_add_field(&request, STR("Host"), str_from(address));
    http_add_field(&request, STR("Authorization"), str_from(authorization));
    http_add_field(&request, STR("Content-Type"),
                   streq(method, "PATCH") ? STR("application/merge-patch+json") : STR("application/json"));
    Error why = {};
    int r =
        connect_to_api(credentials, address, host, &conn, &why) ?: exchange(&conn, &request, body, ret, &why);
    return r < 0 && r != -ECANCELED ? fail(err, ERR_UNAVAILABLE, "cannot use Kubernetes's API at %s: %s",
                                           address, error_message(r, &why))
                                    : r;
}

static bool lists_only(const json_t *list, const char *text) {
    return json_array_size(list) == 1 && str_equal(json_str(json_array_get(list, 0)), str_from(text));
}

/* An API server that does not know of audiences would leave them out, so they are checked again. */
int kubernetes_check_pod(const Service *service, const char *token, const char *name, Error *err) {
    const char *account = service->config->kubernetes.node_service_account;
    if (!account)
        return fail(err, ERR_UNAUTHENTICATED,
                    "this fleet takes no service account's token; add `kubernetes` to the control servers' "
                    "config.yaml");
    _cleanup_(credentials_free) PodCredentials credentials = {};
    json_auto_t *review = NULL,
                *request = json_pack("{ss, ss, s{ss, s[s]}}", "apiVersion", "authentication.k8s.io/v1",
                                     "kind", "TokenReview", "spec", "token", token, "audiences", AUDIENCE);
    TRY(credentials_read(service, &credentials, err));
    TRY(call_api(&credentials, "POST", "/apis/authentication.k8s.io/v1/tokenreviews", request, &review, err));

    const json_t *status = json_object_get(review, "status"), *user = json_object_get(status, "user");
    const Str namespace = first_line(&credentials.namespace);
    _free_ char *wanted = xasprintf("system:serviceaccount:%.*s:%s", STR_ARG(namespace), account);
    if (!json_flag(status, "authenticated") || !lists_only(json_object_get(status, "audiences"), AUDIENCE))
        return fail(err, ERR_UNAUTHENTICATED,
                    "Kubernetes does not accept the token; project one for the audience \"" AUDIENCE
                    "\" into a live pod");
    if (!streq(json_text(user, "username"), wanted))
        return fail(err, ERR_UNAUTHENTICATED,
                    "the token is not that of the nodes' service account; run the pod as %s", account);
    if (!lists_only(json_object_get(json_object_get(user, "extra"), POD_NAME_CLAIM), name))
        return fail(err, ERR_UNAUTHENTICATED,
                    "the token is not that of the pod \"%s\"; give the pod's own name as --node", name);
    return 0;
}

int kubernetes_publish_ca(Service *service, Error *err) {
    const char *name = service->config->kubernetes.ca_config_map;
    if (!name || clock_now() < service->ca_publication_due)
        return 0;
    _cleanup_(credentials_free) PodCredentials credentials = {};
    TRY(credentials_read(service, &credentials, err));
    const Str namespace = first_line(&credentials.namespace);
    _free_ char *path = xasprintf("/api/v1/namespaces/%.*s/configmaps/%s", STR_ARG(namespace), name);
    json_auto_t *patch = json_pack("{s{ss}}", "data", "ca", service->ca_digest.hex), *patched = NULL;
    TRY(call_api(&credentials, "PATCH", path, patch, &patched, err));
    service->ca_publication_due = after(PUBLICATION_INTERVAL);
    return 0;
}
