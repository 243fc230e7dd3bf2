/* The routes that lead to a guest's ports, and to its browser, whose DevTools protocol (CDP) is on one. */
#include "api/port_access.h"
#include "api/v1/v1.h"
#include "base/alloc.h"
#include "service/tokens.h"

#define MAX_SCREENSHOT (32 * MIB)
#define MAX_DIALOG (1 * MIB)

int v1_describe_port(Request *request, Error *err) {
    Server *server = request->client->server;
    TokenScope scope = {TOKEN_FOR_PORT};
    SandboxToken token;
    TRY(port_parse(str_from(request->parameters.items[1]), &scope.port, err));
    TRY(service_issue_token(&request->caller, request_id(request), scope, &token, err));
    TRY(server_listen_on_tcp(server, err));
    _free_ char *url = xasprintf("%s://%u-%s.%s:%u/", server->tls ? "https" : "http", scope.port,
                                 token.sandbox, server_port_domain(server), server_tcp_port());
    return respond(request, 200,
                   json_pack("{ss, ss++, ss}", "url", url, "link", url, "?" PORT_TOKEN_NAME "=", token.text,
                             "token", token.text));
}

int v1_tunnel(Request *request, Error *err) {
    _guest_ GuestHandle *guest = NULL;
    uint16_t port;
    TRY(port_parse(str_from(request->parameters.items[1]), &port, err));
    TRY(request_guest(request, &guest, err));
    return tunnel_tcp(request, guest, port, err);
}

/* Does not wake the sandbox, as it may turn out to have no browser. */
static int open_started_guest(const Request *request, GuestHandle **guest, Error *err) {
    TRY(service_open_guest(&request->caller, request_id(request), 0, guest, err));
    return guest_await_start(*guest, err);
}

/* The Host of a request over TCP shows where its client can reach the server. */
static void put_authority(Buf *out, const Request *request) {
    Str host = http_field(&request->head, STR("Host"));
    if (request->client->role == ROLE_NOBODY && str_is_word(host, "-_.:[]"))
        buf_append(out, host);
    else
        buf_printf(out, "127.0.0.1:%u", server_tcp_port());
}

int v1_describe_browser(Request *request, Error *err) {
    Server *server = request->client->server;
    _guest_ GuestHandle *guest = NULL;
    SandboxToken token;
    TRY(open_started_guest(request, &guest, err));
    TRY(guest_require_browser(guest, err));
    TRY(server_listen_on_tcp(server, err));
    TRY(service_issue_token(&request->caller, guest_sandbox_id(guest),
                            (TokenScope){TOKEN_FOR_PORT, GUEST_BROWSER_PORT}, &token, err));

    _buf_ Buf url = {};
    buf_append(&url, server->tls ? STR("wss://") : STR("ws://"));
    put_authority(&url, request);
    buf_printf(&url, "/v1/cdp/%s?" PORT_TOKEN_NAME "=%s", token.sandbox, token.text);
    return respond(request, 200, json_pack("{ss}", "cdp_url", buf_cstr(&url)));
}

int v1_take_screenshot(Request *request, Error *err) {
    _guest_ GuestHandle *guest = NULL;
    _buf_ Buf png = {};
    json_auto_t *arguments = json_pack("{sb}", "full_page", query_flag(request, "full_page"));
    TRY(open_started_guest(request, &guest, err));
    TRY(guest_browser_screenshot(guest, arguments, MAX_SCREENSHOT, &png, err));
    TRY(respond_begin(request, STR("image/png")));
    return respond_bytes(request, buf_str(&png));
}

/* With no `accept` it only looks. The answer is the guest's, so only what is text is passed on. */
int v1_browser_dialog(Request *request, Error *err) {
    _guest_ GuestHandle *guest = NULL;
    _buf_ Buf output = {};
    const char *target, *text = "";
    int accepts = -1;
    TRY(json_extract(request->json, err, "{ss, s?b, s?s !}", "target", &target, "accept", &accepts, "text",
                     &text));
    json_auto_t *dialog = NULL,
                *arguments = json_pack("{ss, ss, ss}", "target", target, "text", text, "answer",
                                       accepts < 0 ? ""
                                       : accepts   ? "accept"
                                                   : "dismiss");
    TRY(open_started_guest(request, &guest, err));
    TRY(guest_browser_action(guest, "dialog", arguments, MAX_DIALOG, &output, err));
    json_parse_object(buf_str(&output), &dialog, NULL);
    return respond(request, 200,
                   json_pack("{sb, ss, ss, ss}", "open", json_object_size(dialog) > 0, "type",
                             json_text(dialog, "type"), "message", json_text(dialog, "message"), "default",
                             json_text(dialog, "defaultPrompt")));
}

static int relay_cdp(Request *request, GuestHandle *guest, Error *err) {
    _buf_ Buf path = {};
    TRY(request_require_websocket(request, err));
    TRY(guest_browser_endpoint(guest, &path, err));
    return tunnel_websocket(request, guest, GUEST_BROWSER_PORT, buf_str(&path), err);
}

int v1_cdp(Request *request, Error *err) {
    _guest_ GuestHandle *guest = NULL;
    TRY(open_started_guest(request, &guest, err));
    return relay_cdp(request, guest, err);
}

int v1_cdp_by_token(Request *request, Error *err) {
    _guest_ GuestHandle *guest = NULL;
    if (!TRY(port_open_by_link(request, str_from(request_id(request)), GUEST_BROWSER_PORT, &guest, err)))
        return fail(err, ERR_UNAUTHENTICATED,
                    "this CDP URL is not valid, or no longer; get another with `airlock browser ID cdp`");
    return relay_cdp(request, guest, err);
}
