#include "api/port_access.h"

#include "api/server_url.h"
#include "async/socket.h"
#include "base/alloc.h"
#include "http/url.h"
#include "protocol/startup.h"
#include "store/api_keys.h"

bool port_is_addressed(const HttpHead *request) {
    return port_parse_host(request, &(uint16_t){0}, &(Str){});
}

int port_describe(const Request *request, const Sandbox *sandbox, uint16_t port, json_t **ret, Error *err) {
    Server *server = request->client->server;
    TRY(server_listen_on_tcp(server, err));
    _free_ char *url =
        xasprintf("%s://%u-%s.%s:%u/", server->tls ? "https" : "http", port, sandbox_id(sandbox),
                  server_port_domain(server), tcp_local_port(STARTUP_FD_TCP));
    PortToken token = port_token(json_text(sandbox->spec.json, "port_secret"), port,
                                 str_from(json_text(request->caller.key, "id")));
    *ret = json_pack("{ss, ss++, ss}", "url", url, "link", url, "?" PORT_TOKEN_NAME "=", token.text, "token",
                     token.text);
    return 0;
}

/* Trades the token in a link for a cookie, so that the guest never sees it. */
static int sign_in(Request *request, const PortToken *token) {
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
                                    request->client->conn.tls ? "; Secure" : "");
    _head_ HttpHead head = {.status = 303};
    http_add_field(&head, STR("Location"), buf_str(&location));
    http_add_field(&head, STR("Set-Cookie"), str_from(cookie));
    http_add_field(&head, STR("Connection"), STR("close"));
    request_take_over(request);
    return http_send(&request->client->conn, &head, STR(""), after(MINUTE));
}

const char *port_token_holder(const PortToken *token, const Sandbox *sandbox) {
    if (!token->key[0])
        return sandbox_id(sandbox);
    return store_has_key(sandbox->node->database, token->key) ? token->key : NULL;
}

int port_admit(Request *request, const Sandbox *sandbox, uint16_t port, PortToken *token, Buf *cookies,
               Error *err) {
    TokenPlace place = sandbox ? port_find_token(&request->head, json_text(sandbox->spec.json, "port_secret"),
                                                 port, token, cookies)
                               : TOKEN_ABSENT;
    const char *holder = place == TOKEN_ABSENT ? NULL : port_token_holder(token, sandbox);
    return holder ? request_count_connection(request, sandbox->spec.tenant, holder, err) ?: (int)place
                  : TOKEN_ABSENT;
}

int port_proxy(Request *request, Error *err) {
    uint16_t port = 0;
    Str id = {};
    _buf_ Buf cookies = {};
    PortToken token;
    port_parse_host(&request->head, &port, &id);
    _sandbox_ Sandbox *sandbox = node_find_by_id(request->node, id);
    int place = TRY(port_admit(request, sandbox, port, &token, &cookies, err));
    if (place == TOKEN_ABSENT)
        return fail(err, ERR_UNAUTHENTICATED,
                    "this port needs its token; open the link from `airlock port --url`");
    return place == TOKEN_IN_LINK ? sign_in(request, &token)
                                  : port_forward(request, sandbox, port, buf_str(&cookies), err);
}
