/* A sandbox's browser: screenshots, and CDP for those with a key or with its URL. */
#include "sandbox/browser.h"
#include "api/port_access.h"
#include "api/v1/v1.h"
#include "async/socket.h"
#include "http/url.h"
#include "protocol/startup.h"

#define MAX_SCREENSHOT (32 * MIB)

/* A caller over TCP has shown where it finds us. */
static void add_authority(Buf *out, const Request *request) {
    Str host = http_field(&request->head, STR("Host"));
    if (request->client->role == ROLE_NOBODY && str_is_word(host, "-_.:[]"))
        buf_append(out, host);
    else
        buf_printf(out, "127.0.0.1:%u", tcp_local_port(STARTUP_FD_TCP));
}

int v1_describe_browser(Request *request, Error *err) {
    Server *server = request->client->server;
    _sandbox_ Sandbox *sandbox = NULL;
    _buf_ Buf url = {};
    TRY(request_started_sandbox(request, &sandbox, err));
    TRY(browser_require(sandbox, err));
    TRY(server_listen_on_tcp(server, err));
    PortToken token = port_token(json_text(sandbox->spec.json, "port_secret"), BROWSER_PORT,
                                 str_from(json_text(request->caller.key, "id")));
    buf_append(&url, server->tls ? STR("wss://") : STR("ws://"));
    add_authority(&url, request);
    buf_printf(&url, "/v1/cdp/%s?" PORT_TOKEN_NAME "=%s", sandbox_id(sandbox), token.text);
    return respond(request, 200, json_pack("{ss}", "cdp_url", buf_cstr(&url)));
}

int v1_take_screenshot(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    _buf_ Buf png = {};
    json_auto_t *arguments = json_pack("{sb}", "full_page", query_flag(request, "full_page"));
    TRY(request_started_sandbox(request, &sandbox, err));
    TRY(browser_screenshot(sandbox, arguments, MAX_SCREENSHOT, &png, err));
    TRY(respond_begin(request, STR("image/png")));
    return respond_bytes(request, buf_str(&png));
}

static int relay_cdp(Request *request, Sandbox *sandbox, Error *err) {
    _buf_ Buf path = {};
    TRY(request_require_websocket(request, err));
    TRY(browser_endpoint(sandbox, &path, err));
    return port_websocket(request, sandbox, BROWSER_PORT, buf_str(&path), err);
}

int v1_cdp(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(request_started_sandbox(request, &sandbox, err));
    return relay_cdp(request, sandbox, err);
}

int v1_cdp_by_token(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = node_find_by_id(request->node, str_from(request->parameters.items[0]));
    _buf_ Buf cookies = {};
    PortToken token;
    if (TRY(port_admit(request, sandbox, BROWSER_PORT, &token, &cookies, err)) != TOKEN_IN_LINK)
        return fail(err, ERR_UNAUTHENTICATED,
                    "this URL leads to no browser; get another with `airlock browser ID cdp`");
    return relay_cdp(request, sandbox, err);
}
