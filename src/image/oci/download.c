#include "image/oci/download.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "crypto/primitives.h"

#define IO_TIMEOUT (2 * MINUTE)
#define FIRST_RETRY_DELAY (1 * SEC)
#define MAX_RETRY_DELAY (1 * MINUTE)

enum {
    MAX_REDIRECTS = 8,
    MAX_RETRIES = 5,
    MAX_JSON = 256 * KIB,
};

void download_close(Download *download) {
    conn_close(&download->conn);
    http_head_free(&download->response);
    http_body_free(&download->body);
}

static int read_content(HttpSource *source, Str *ret, usec_t deadline, Error *err) {
    Download *download = (Download *)source;
    int r = http_read_piece(&download->conn, &download->body, ret, after(IO_TIMEOUT), NULL);
    return r < 0 && r != -ECANCELED ? fail(err, -EIO, "the download from %s broke off", download->host.name)
                                    : r;
}

static int send_request(Conn *conn, const WebUrl *url, const DownloadRequest *request) {
    _free_ char *range = xasprintf("bytes=%" PRIu64 "-", request->offset);
    _head_ HttpHead head = {.method = request->form.len ? STR("POST") : STR("GET"),
                            .target = url->rest.len ? url->rest : STR("/")};
    http_add_field(&head, STR("Host"), url->authority);
    http_add_field(&head, STR("User-Agent"), STR("airlock/" AIRLOCK_VERSION));
    http_add_field(&head, STR("Accept"), request->accept.len ? request->accept : STR("*/*"));
    if (request->authorization.len)
        http_add_field(&head, STR("Authorization"), request->authorization);
    if (request->offset > 0)
        http_add_field(&head, STR("Range"), str_from(range));
    if (request->form.len)
        http_add_field(&head, STR("Content-Type"), STR("application/x-www-form-urlencoded"));
    return http_send(conn, &head, request->form, after(IO_TIMEOUT));
}

static int exchange(Download *download, const RegistryAccess *access, const DownloadRequest *request,
                    Error *err) {
    WebUrl url;
    download_close(download);
    bool with_tls = TRY(url_parse_web(str_from(request->url), &url, err));
    if (!with_tls && !request->allows_plain)
        return fail(err, -EPROTO, "%s redirects to %s without TLS, which is refused", download->host.name,
                    url.host.name);
    download->host = url.host;
    TRY(access->connect(&url, with_tls, &download->conn, err));
    int r =
        send_request(&download->conn, &url, request)
            ?: http_read_response(&download->conn, STR("GET"), &download->response, after(IO_TIMEOUT), NULL);
    download->body = http_body_start(&download->response);
    return r < 0 ? fail_code(err, r, "%s did not answer", url.host.name) : 0;
}

/* NEVER if trying again cannot help, or the server asks for too long a wait. The random part keeps the
 * clients that failed together from coming back together. */
static usec_t retry_delay(const HttpHead *response, unsigned retries) {
    unsigned status = response->status;
    uint64_t seconds;
    if ((status != 429 && (status < 500 || status == 501 || status == 505)) || retries == MAX_RETRIES)
        return NEVER;
    if (str_to_u64(http_field(response, STR("Retry-After")), UINT32_MAX, &seconds) == 0)
        return seconds * SEC <= MAX_RETRY_DELAY ? seconds * SEC : NEVER;
    usec_t delay = FIRST_RETRY_DELAY << retries;
    return delay + random_u64() % (delay / 4);
}

static int exchange_with_retries(Download *download, const RegistryAccess *access,
                                 const DownloadRequest *request, Error *err) {
    for (unsigned retries = 0;; retries++) {
        TRY(exchange(download, access, request, err));
        usec_t delay = retry_delay(&download->response, retries);
        if (delay == NEVER)
            return 0;
        _free_ char *why = xasprintf("%s answered %u", download->host.name, download->response.status);
        TRY(access->wait_to_retry(delay, why));
    }
}

/* Up to the third slash. */
static Str origin_of(const char *url) {
    const char *authority = strstr(url, "//");
    return (Str){url, authority ? (size_t)(authority + 2 - url) + strcspn(authority + 2, "/?") : 0};
}

int download_start(Download *download, const RegistryAccess *access, const DownloadRequest *request,
                   Error *err) {
    _free_ char *url = xstrdup(request->url);
    download->content.read = read_content;
    for (int i = 0; i <= MAX_REDIRECTS; i++) {
        DownloadRequest hop = *request;
        download->is_other_origin = !str_equal(origin_of(url), origin_of(request->url));
        hop.url = url;
        hop.authorization = download->is_other_origin ? STR("") : request->authorization;
        TRY(exchange_with_retries(download, access, &hop, err));

        Str location = http_field(&download->response, STR("Location"));
        if (download->response.status / 100 != 3 || location.len == 0 || request->form.len)
            return 0;
        _free_ char *former = TAKE(url);
        Str origin = location.ptr[0] == '/' ? origin_of(former) : STR("");
        url = xasprintf("%.*s%.*s", (int)origin.len, origin.ptr, (int)location.len, location.ptr);
    }
    return fail(err, -ELOOP, "%s redirects without end", download->host.name);
}

json_t *download_read_json(Download *download) {
    _buf_ Buf text = {};
    json_t *answer = NULL;
    http_read_body(&download->conn, &download->body, MAX_JSON, &text, after(IO_TIMEOUT), NULL);
    json_parse_object(buf_str(&text), &answer, NULL);
    return answer;
}
