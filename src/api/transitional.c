#include <stdio.h>

#include "api/port_access.h"
#include "base/alloc.h"
#include "crypto/token.h"
#include "http/url.h"
#include "service/instance.h"
#include "service/secrets.h"
#include "store/api_keys.h"
#include "store/sandboxes.h"

Node *transitional_node(Service *service) {
    return &service->node;
}

bool transitional_sees(const Caller *caller, const json_t *thing) {
    return streq(json_text(thing, "tenant"), caller->tenant) &&
           (caller->role != ROLE_AGENT || streq(json_text(thing, "key"), caller_key_id(caller)));
}

int request_sandbox(const Request *request, Sandbox **ret, Error *err) {
    const char *wanted = request->parameters.items[0];
    TRY(node_find(request->node, request->caller.tenant, wanted, ret, err));
    return caller_sees(&request->caller, (*ret)->spec.json) ? 0 : node_no_such_sandbox(wanted, err);
}

int v1_find_sandbox_row(const Request *request, json_t **row, Error *err) {
    const char *wanted = request->parameters.items[0];
    int r = store_find_sandbox(request->node->database, request->caller.tenant, wanted, row, err);
    return r == -ENOENT || (*row && !caller_sees(&request->caller, json_object_get(*row, "spec")))
               ? node_no_such_sandbox(wanted, err)
               : r;
}

int v1_usable_secrets(const Caller *caller, json_t **ret, Error *err) {
    return service_list_secrets(caller, ret, err);
}

PortToken port_token(const char *port_secret, uint16_t port, Str key) {
    PortToken token;
    STR_COPY(token.key, key);
    _free_ char *claims = xasprintf("%u %s", port, token.key);
    snprintf(token.text, sizeof(token.text), "%s.%s", token.key,
             token_sign(port_secret, str_from(claims)).hex);
    return token;
}

bool port_token_check(Str given, const char *port_secret, uint16_t port, PortToken *ret) {
    Str key, digest;
    if (!str_cut(given, '.', &key, &digest))
        return false;
    PortToken token = port_token(port_secret, port, key);
    if (!constant_time_equal(given, str_from(token.text)))
        return false;
    *ret = token;
    return true;
}

bool port_find_token(const HttpHead *request, const char *port_secret, uint16_t port, PortToken *ret,
                     Buf *cookies) {
    _buf_ Buf linked = {};
    _strv_ Strv tokens = {};
    port_guest_cookies(request, cookies);
    port_tokens_in_head(request, &tokens);
    url_query_get(request->target, STR(PORT_TOKEN_NAME), &linked);
    strv_add(&tokens, buf_str(&linked));
    for (size_t i = 0; i < tokens.count; i++)
        if (port_token_check(str_from(tokens.items[i]), port_secret, port, ret))
            return true;
    return false;
}

const char *port_token_holder(const PortToken *token, const Sandbox *sandbox) {
    if (!token->key[0])
        return sandbox_id(sandbox);
    return store_has_key(sandbox->node->database, token->key) ? token->key : NULL;
}

int port_forward(Request *request, Sandbox *sandbox, uint16_t port, Str cookies, Error *err) {
    _guest_ GuestHandle *guest = NULL;
    Caller bearer = {request->service, ROLE_NOBODY};
    STR_COPY(bearer.token.sandbox, str_from(sandbox_id(sandbox)));
    TRY(service_open_guest(&bearer, sandbox_id(sandbox), 0, &guest, err));
    return tunnel_http(request, guest, port, cookies, err);
}
