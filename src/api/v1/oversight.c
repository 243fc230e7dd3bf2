/* The routes for webhooks, and for single sign-on. */
#include "api/console/pages.h"
#include "api/pagination.h"
#include "api/v1/v1.h"
#include "crypto/primitives.h"
#include "service/oversight/sso.h"
#include "service/oversight/webhooks.h"

#define SIGN_IN_TIMEOUT (10 * SEC)

enum {
    MAX_SIGN_IN = 16 * KIB /* small, as anyone may send one */
};

int v1_add_webhook(Request *request, Error *err) {
    json_t *description;
    TRY(service_add_webhook(&request->caller, request->json, &description, err));
    return respond(request, 201, description);
}

int v1_list_webhooks(Request *request, Error *err) {
    json_t *list;
    TRY(service_list_webhooks(&request->caller, &list, err));
    return respond_page(request, "webhooks", list, "name", "", err);
}

int v1_remove_webhook(Request *request, Error *err) {
    return service_remove_webhook(&request->caller, request_id(request), err);
}

int v1_test_webhook(Request *request, Error *err) {
    TRY(json_extract(request->json, err, "{!}"));
    return service_test_webhook(&request->caller, request_id(request), err);
}

int v1_describe_sso(Request *request, Error *err) {
    json_t *description;
    TRY(service_describe_sso(request->service, &description, err));
    return respond(request, 200, description);
}

/* The console is where the provider has sent the browser, and the provider has checked that address. */
static int find_console(const Request *request, Origin *ret, Error *err) {
    Str url = str_from(json_text(request->json, "redirect_uri"));
    if (!str_strip_suffix(&url, STR(CONSOLE_PATH)) || origin_parse(url, ret, NULL) < 0 ||
        !origin_is_sender(ret, &request->head))
        return fail(err, -EINVAL,
                    "\"redirect_uri\" is not this console's address; give its origin and " CONSOLE_PATH);
    return 0;
}

/* All zeroes on the Unix socket. */
static Address find_source(const Request *request) {
    struct sockaddr_storage peer;
    Address source = {};
    if (getpeername(request->client->conn.fd, (struct sockaddr *)&peer, &(socklen_t){sizeof(peer)}) == 0)
        address_from_socket((struct sockaddr *)&peer, &source);
    return source;
}

int v1_sign_in(Request *request, Error *err) {
    _buf_ Buf body = {}, key = {};
    _caller_ Caller person = {};
    ConsoleSession session;
    TRY(request_read_body(request, MAX_SIGN_IN, &body, after(SIGN_IN_TIMEOUT), err));
    TRY(json_parse_object(buf_str(&body), &request->json, err));
    bool is_for_console = json_flag(request->json, "console");
    TRY(is_for_console ? find_console(request, &session.origin, err) : 0);

    char ended_id[KEY_ID_SIZE] = "";
    const Address source = find_source(request);
    int r = service_sign_in(request->service, &source, request->json, is_for_console ? NULL : &key, ended_id,
                            &person, err);
    server_disconnect_key(request->client->server, ended_id);
    TRY(r);

    json_auto_t *answer = NULL;
    if (is_for_console) {
        STR_COPY(session.id, str_from(random_hex(7).text));
        TRY(v1_issue_console_token(request, &person, CONSOLE_SESSION, &session, &answer, err));
    } else {
        answer =
            json_pack("{ss, sO}", "key", buf_cstr(&key), "expires", json_object_get(person.key, "expires"));
    }
    json_object_update_new(answer, json_pack("{ss, ss, ss}", "person", caller_name(&person), "tenant",
                                             person.tenant, "role", role_name(person.role)));
    return respond(request, 201, TAKE(answer));
}

int v1_sign_out(Request *request, Error *err) {
    char id[KEY_ID_SIZE] = "";
    request->client->key[0] = '\0'; /* so that this connection stays open for the answer */
    int r = service_sign_out(&request->caller, id, err);
    server_disconnect_key(request->client->server, id);
    return r;
}
