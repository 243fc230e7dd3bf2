#include "api/port_access.h"

#include "base/alloc.h"
#include "http/url.h"
#include "service/tokens.h"

typedef enum {
    TOKEN_NOWHERE,
    TOKEN_IN_QUERY,
    TOKEN_IN_FIELDS,
} TokenSource;

bool port_is_addressed(const HttpHead *request) {
    return port_parse_host(request, &(uint16_t){0}, &(Str){});
}

static TokenSource find_token(const Request *request, Str id, uint16_t port, SandboxToken *ret) {
    const TokenScope scope = {TOKEN_FOR_PORT, port};
    _buf_ Buf linked = {};
    if (url_query_get(request->head.target, STR(PORT_TOKEN_NAME), &linked) &&
        service_check_token(request->service, id, scope, buf_str(&linked), ret))
        return TOKEN_IN_QUERY;

    _strv_ Strv tokens = {};
    port_tokens_in_head(&request->head, &tokens);
    for (size_t i = 0; i < tokens.count; i++)
        if (service_check_token(request->service, id, scope, str_from(tokens.items[i]), ret))
            return TOKEN_IN_FIELDS;
    return TOKEN_NOWHERE;
}

bool port_has_token(const Request *request, Str id, uint16_t port) {
    return find_token(request, id, port, &(SandboxToken){}) != TOKEN_NOWHERE;
}

/* Returns a TokenSource. A token whose API key has ended is as good as none. */
static int admit(Request *request, Str id, uint16_t port, SandboxToken *token, GuestHandle **guest,
                 Error *err) {
    _caller_ Caller bearer = {};
    TokenSource source = find_token(request, id, port, token);
    if (source == TOKEN_NOWHERE || service_authenticate_token(request->service, token, &bearer, NULL) < 0)
        return TOKEN_NOWHERE;
    TRY(request_count_connection(request, bearer.tenant, bearer.token.holder, err));
    TRY(service_open_guest(&bearer, token->sandbox, 0, guest, err));
    return (int)source;
}

int port_open_by_link(Request *request, Str id, uint16_t port, GuestHandle **ret, Error *err) {
    _guest_ GuestHandle *guest = NULL;
    SandboxToken token;
    if (TRY(admit(request, id, port, &token, &guest, err)) != TOKEN_IN_QUERY)
        return 0;
    *ret = TAKE(guest);
    return 1;
}

/* Redirects to the same URL without the token, so that the guest never sees it. Leading slashes are reduced
 * to one, since a browser would take two for the start of another host. */
static int trade_for_cookie(Request *request, const SandboxToken *token) {
    _buf_ Buf location = {};
    Str path = url_path(request->head.target);
    while (str_strip_prefix(&path, STR("/")) || str_strip_prefix(&path, STR("\\"))) {
    }
    buf_printf(&location, "/%.*s", (int)path.len, path.ptr);
    for (Str rest = url_query(request->head.target), pair; str_next(&rest, '&', &pair);)
        if (!str_strip_prefix(&pair, STR(PORT_TOKEN_NAME "=")))
            buf_printf(&location, "%c%.*s", str_has(buf_str(&location), '?') ? '&' : '?', (int)pair.len,
                       pair.ptr);

    _free_ char *cookie = xasprintf(PORT_TOKEN_NAME "=%s; Path=/; HttpOnly; SameSite=Lax%s", token->text,
                                    client_has_tls(request->client) ? "; Secure" : "");
    _head_ HttpHead head = {.status = 303};
    http_add_field(&head, STR("Location"), buf_str(&location));
    http_add_field(&head, STR("Set-Cookie"), str_from(cookie));
    http_add_field(&head, STR("Connection"), STR("close"));
    request_take_over(request);
    return http_send(&request->client->conn, &head, STR(""), after(MINUTE));
}

int port_proxy(Request *request, Error *err) {
    _guest_ GuestHandle *guest = NULL;
    uint16_t port = 0;
    Str id = {};
    SandboxToken token;
    port_parse_host(&request->head, &port, &id);
    int source = TRY(admit(request, id, port, &token, &guest, err));
    if (source == TOKEN_NOWHERE)
        return fail(err, ERR_UNAUTHENTICATED,
                    "this port needs its token; open the link from `airlock port --url`");
    if (source == TOKEN_IN_QUERY)
        return trade_for_cookie(request, &token);

    _buf_ Buf cookies = {};
    port_guest_cookies(&request->head, &cookies);
    return tunnel_http(request, guest, port, buf_str(&cookies), err);
}
