#include "service/oversight/web_client.h"

#include "base/alloc.h"
#include "service/oversight/state.h"

#define TIMEOUT (20 * SEC)

enum {
    MAX_URL = 2048,
    MAX_RESPONSE = 1 * MIB,
};

void web_client_close(WebClient *client) {
    conn_close(&client->conn);
}

void web_response_free(WebResponse *response) {
    buf_free(&response->body);
}

int web_url_check(const char *url, Error *err) {
    WebUrl parsed;
    if (strlen(url) > MAX_URL || !str_is_word(str_from(url), "-._~:/?[]@!$&'()*+,;=%") ||
        url_parse_web(str_from(url), &parsed, NULL) < 0 || str_has(parsed.authority, '@'))
        return fail(
            err, -EINVAL,
            "that is not a URL to send to; write it like https://example.com/hook, in up to %d characters, "
            "with no password, fragment or space",
            MAX_URL);
    return 0;
}

static int start_tls(WebClient *client, const char *name, usec_t deadline, Error *err) {
    Oversight *oversight = oversight_of(client->service);
    _buf_ Buf roots = {};
    if (!oversight->tls)
        TRY(backend_read_roots(client->service, &roots, err));
    oversight->tls = oversight->tls ?: tls_client_context_new(buf_str(&roots));
    return tls_connect(oversight->tls, &client->conn, name, false, deadline, err);
}

/* A long answer is cut, since a webhook's receiver may send anything. */
static int exchange(Conn *conn, HttpHead *request, Str body, WebResponse *ret, Error *err) {
    usec_t deadline = after(TIMEOUT);
    _head_ HttpHead response = {};
    int r = request->method.ptr[0] == 'G' ? http_send_head(conn, request, deadline)
                                          : http_send(conn, request, body, deadline);
    if (r < 0)
        return fail_code(err, r, "cannot send the request");
    for (; response.status < 200; TRY(http_read_response(conn, request->method, &response, deadline, err)))
        http_head_free(&response);

    uint64_t seconds = 0;
    str_to_u64(http_field(&response, STR("Retry-After")), DAY / SEC, &seconds);
    ret->status = response.status;
    ret->retry_after = seconds * SEC;
    _body_ HttpBody content = http_body_start(&response);
    if (http_read_body(conn, &content, MAX_RESPONSE, &ret->body, deadline, NULL) < 0 || !response.keep_alive)
        conn_close(conn);
    return 0;
}

/* A server says nothing on an idle connection, unless it is closing it. */
static bool is_reusable(const WebClient *client, const char *origin) {
    return client->conn.fd >= 0 && streq(client->origin, origin) &&
           poll(&(struct pollfd){client->conn.fd, POLLIN}, 1, 0) == 0;
}

static int connect_to(WebClient *client, const WebUrl *url, bool is_tls, Error *err) {
    _free_ char *origin = xasprintf("%d %s %u", is_tls, url->host.name, url->port);
    if (is_reusable(client, origin))
        return 0;
    conn_close(&client->conn);
    STR_COPY(client->origin, str_from(origin));
    client->conn.fd = TRY(backend_dial(client->service, &url->host, url->port, client->is_operators, err));
    return is_tls ? start_tls(client, url->host.name, after(TIMEOUT), err) : 0;
}

int web_client_send(WebClient *client, const char *url, const HttpHead *request, Str body, WebResponse *ret,
                    Error *err) {
    WebUrl parsed;
    TRY(web_url_check(url, err));
    bool is_tls = TRY(url_parse_web(str_from(url), &parsed, err));
    _wiped_ char *target = xasprintf("%s%.*s", parsed.rest.len && parsed.rest.ptr[0] == '/' ? "" : "/",
                                     (int)parsed.rest.len, parsed.rest.ptr);
    _head_ HttpHead head = http_head_borrow(request);
    head.target = str_from(target);
    http_set_field(&head, STR("Host"), parsed.authority);
    http_set_field(&head, STR("User-Agent"), STR("airlock/" AIRLOCK_VERSION));

    Error why = {};
    int r = connect_to(client, &parsed, is_tls, &why) ?: exchange(&client->conn, &head, body, ret, &why);
    if (r == 0)
        return 0;
    conn_close(&client->conn);
    return fail(err, r == -ECANCELED || r == -EACCES ? r : ERR_UNAVAILABLE, "%s", error_message(r, &why));
}
