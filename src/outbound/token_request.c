#include "outbound/token_request.h"

#include "async/fiber.h"
#include "async/tls.h"
#include "base/alloc.h"
#include "http/http1_io.h"

#define TIMEOUT (30 * SEC)

enum {
    MAX_ANSWER = 128 * KIB
};

typedef struct {
    const Outbound *outbound;
    Str roots;
    const json_t *request;
    json_t **answer;
    Error *err;
} Job;

static int exchange(const Job *job, const WebUrl *url, Conn *conn, Error *err) {
    usec_t deadline = after(TIMEOUT);
    _cleanup_(SSL_CTX_freep) SSL_CTX *context = tls_client_context_new(job->roots);
    TRY(tls_connect(context, conn, url->host.name, false, deadline, err));

    _free_ char *target = xasprintf("%s%.*s", url->rest.len && url->rest.ptr[0] == '/' ? "" : "/",
                                    (int)url->rest.len, url->rest.ptr);
    _head_ HttpHead request = {.method = STR("POST"), .target = str_from(target)}, response = {};
    http_add_field(&request, STR("Host"), url->authority);
    http_add_field(&request, STR("User-Agent"), STR("airlock/" AIRLOCK_VERSION));
    http_add_field(&request, STR("Accept"), STR("application/json"));
    http_add_field(&request, STR("Content-Type"), STR("application/x-www-form-urlencoded"));
    if (*json_text(job->request, "authorization"))
        http_add_field(&request, STR("Authorization"), str_from(json_text(job->request, "authorization")));
    int r = http_send(conn, &request, str_from(json_text(job->request, "body")), deadline);
    if (r < 0)
        return fail_code(err, r, "cannot send the request");

    for (; response.status < 200; TRY(http_read_response(conn, request.method, &response, deadline, err)))
        http_head_free(&response);
    _body_ HttpBody body = http_body_start(&response);
    _buf_ Buf text = {};
    TRY(http_read_body(conn, &body, MAX_ANSWER, &text, deadline, err));
    *job->answer = json_pack("{si, so}", "status", response.status, "body", json_lossy(buf_str(&text)));
    return 0;
}

static int run(void *argument) {
    const Job *job = argument;
    WebUrl url;
    TRY(url_parse_web(str_from(json_text(job->request, "url")), &url, job->err));
    _conn_ Conn conn = {
        .fd = TRY(outbound_connect(job->outbound, &url.host, url.port, &(AddressText){}, job->err))};
    return exchange(job, &url, &conn, job->err);
}

int token_request(const Outbound *outbound, Str roots, const json_t *request, json_t **ret, Error *err) {
    int r = fiber_main(run, &(Job){outbound, roots, request, ret, err});
    return r < 0 ? fail_context(err, -EIO, "its token endpoint failed") : 0;
}
