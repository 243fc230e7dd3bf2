/* Signing in to the console, and out. */
#include "api/console/pages.h"
#include "api/server_url.h"
#include "api/v1/v1.h"
#include "base/alloc.h"
#include "crypto/primitives.h"

int v1_make_console_link(Request *request, Error *err) {
    Server *server = request->client->server;
    _buf_ Buf own = {};
    const char *url = NULL;
    json_auto_t *pass = NULL;
    ConsoleSession visit;
    TRY(json_extract(request->json, err, "{s?s !}", "url", &url));
    server_put_url(&own, server);
    TRY(origin_parse(url ? str_from(url) : buf_str(&own), &visit.origin, err));
    STR_COPY(visit.session, str_from(random_hex(7).text));
    TRY(server_listen_on_tcp(server, err));
    TRY(console_token_issue(&server->passes, CONSOLE_LINK, &request->caller, &visit, &pass, err));

    /* A browser sends no fragment, so no proxy's log gets the token. */
    return respond(request, 201,
                   json_pack("{ss++, sO}", "link", visit.origin.text, CONSOLE_PATH "#",
                             json_text(pass, "token"), "expires", json_object_get(pass, "expires")));
}

static int require_pass(const Request *request, Error *err) {
    if (!request->visit.session[0])
        return fail(err, -EINVAL, "this route is the console's own; run `airlock console` for a link");
    return json_extract(request->json, err, "{!}");
}

static int trade_for(Request *request, ConsoleTokenKind kind, Error *err) {
    json_t *pass;
    TRY(require_pass(request, err));
    TRY(console_token_issue(&request->client->server->passes, kind, &request->caller, &request->visit, &pass,
                            err));
    return respond(request, 201, pass);
}

int v1_start_console_session(Request *request, Error *err) {
    return trade_for(request, CONSOLE_SESSION, err);
}

int v1_make_console_ticket(Request *request, Error *err) {
    return trade_for(request, CONSOLE_TICKET, err);
}

int v1_end_console_session(Request *request, Error *err) {
    TRY(require_pass(request, err));
    request->client->session[0] = '\0'; /* this connection has yet to answer */
    console_tokens_end_session(&request->client->server->passes, request->visit.session);
    server_disconnect_ended_sessions(request->client->server);
    return 0;
}
