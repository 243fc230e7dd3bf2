/* The routes for secrets, for API keys, and for signing in to the console. */
#include "api/console/pages.h"
#include "api/pagination.h"
#include "api/v1/v1.h"
#include "crypto/primitives.h"
#include "service/fleet.h"
#include "service/keys.h"
#include "service/oversight/admin_log.h"
#include "service/secrets.h"

int v1_set_secret(Request *request, Error *err) {
    json_t *description;
    TRY(service_set_secret(&request->caller, request_id(request), request->json, NULL, &description, err));
    return respond(request, 200, description);
}

int v1_list_secrets(Request *request, Error *err) {
    json_t *list;
    TRY(service_list_secrets(&request->caller, &list, err));
    return respond_page(request, "secrets", list, "name", "", err);
}

int v1_remove_secret(Request *request, Error *err) {
    return service_remove_secret(&request->caller, request_id(request), err);
}

int v1_save_profile(Request *request, Error *err) {
    _sandbox_info_ SandboxInfo sandbox = {};
    const char *name;
    json_t *ttl = NULL, *description;
    TRY(service_get_sandbox(&request->caller, request_id(request), FIND_AT_ONCE, &sandbox, err));
    TRY(json_extract(request->json, err, "{ss, s?o !}", "name", &name, "ttl", &ttl));
    TRY(service_save_profile(&request->caller, sandbox.id, name, ttl, &description, err));
    return respond(request, 200, description);
}

int v1_rotate_master_key(Request *request, Error *err) {
    return service_rotate_master_key(&request->caller, err);
}

int v1_create_key(Request *request, Error *err) {
    json_t *description;
    TRY(service_create_key(&request->caller, request->json, &description, err));
    return respond(request, 201, description);
}

int v1_list_keys(Request *request, Error *err) {
    json_t *list;
    TRY(service_list_keys(&request->caller, &list, err));
    return respond_page(request, "keys", list, "tenant", "name", err);
}

/* A key may remove itself, so this connection stays open for the answer. */
int v1_remove_key(Request *request, Error *err) {
    char id[KEY_ID_SIZE] = "";
    request->client->key[0] = '\0';
    int r = service_remove_key(&request->caller, request_id(request), id, err);
    server_disconnect_key(request->client->server, id);
    return r;
}

int v1_issue_console_token(Request *request, const Caller *caller, ConsoleTokenKind kind,
                           const ConsoleSession *session, json_t **ret, Error *err) {
    json_auto_t *token = NULL;
    TRY(console_token_issue(&request->client->server->console_tokens, kind, caller, session, &token, err));
    _free_ char *pin = console_token_pin(str_from(json_text(token, "token"))),
                *host = console_host_pin(str_from(strstr(session->origin.text, "//") + 2));
    usec_t ttl = kind == CONSOLE_SESSION ? CONSOLE_SESSION_LIFE : HOUR;
    TRY(service_pin(request->service, pin, ttl, err));
    TRY(kind == CONSOLE_TICKET ? 0 : service_pin(request->service, host, CONSOLE_SESSION_LIFE, err));
    *ret = TAKE(token);
    return 0;
}

int v1_make_console_link(Request *request, Error *err) {
    Server *server = request->client->server;
    _buf_ Buf own_url = {};
    const char *url = service_config(request->service)->url;
    json_auto_t *link = NULL;
    ConsoleSession session;
    TRY(json_extract(request->json, err, "{s?s !}", "url", &url));
    server_put_url(&own_url, server);
    TRY(origin_parse(url ? str_from(url) : buf_str(&own_url), &session.origin, err));
    STR_COPY(session.id, str_from(random_hex(7).text));
    TRY(server_listen_on_tcp(server, err));
    TRY(v1_issue_console_token(request, &request->caller, CONSOLE_LINK, &session, &link, err));

    /* A browser does not send a URL's fragment, so the token reaches no proxy's log. */
    return respond(request, 201,
                   json_pack("{ss++, sO}", "link", session.origin.text, CONSOLE_PATH "#",
                             json_text(link, "token"), "expires", json_object_get(link, "expires")));
}

static int require_console_token(const Request *request, Error *err) {
    if (!request->console.id[0])
        return fail(err, -EINVAL, "this route takes only a console token; run `airlock console` for a link");
    return json_extract(request->json, err, "{!}");
}

static int issue_console_token(Request *request, ConsoleTokenKind kind, Error *err) {
    json_t *token;
    TRY(require_console_token(request, err));
    TRY(v1_issue_console_token(request, &request->caller, kind, &request->console, &token, err));
    return respond(request, 201, token);
}

int v1_start_console_session(Request *request, Error *err) {
    TRY(require_console_token(request, err));
    TRY(admin_log_record(&request->caller, "sign_in",
                         json_pack("{ss, ss}", "to", "console", "role", role_name(request->caller.role)),
                         err));
    return issue_console_token(request, CONSOLE_SESSION, err);
}

int v1_make_console_ticket(Request *request, Error *err) {
    return issue_console_token(request, CONSOLE_TICKET, err);
}

int v1_end_console_session(Request *request, Error *err) {
    Server *server = request->client->server;
    TRY(require_console_token(request, err));
    request->client->session[0] = '\0'; /* so that this connection stays open for the answer */
    console_tokens_end_session(&server->console_tokens, request->console.id);
    server_disconnect_ended_sessions(server);
    return 0;
}
