/* What api/e2b and api/mcp use until they call the service. */
#pragma once

#include "node/node.h"
#include "service/sandboxes.h"

#define caller_sees(caller, thing) transitional_sees(caller, thing)
bool transitional_sees(const Caller *caller, const json_t *thing);
Node *transitional_node(Service *service);
int request_sandbox(const Request *request, Sandbox **ret, Error *err);
int v1_find_sandbox_row(const Request *request, json_t **row, Error *err);
int v1_usable_secrets(const Caller *caller, json_t **ret, Error *err);

typedef struct {
    char key[16], text[96];
} PortToken;

PortToken port_token(const char *port_secret, uint16_t port, Str key);
bool port_token_check(Str given, const char *port_secret, uint16_t port, PortToken *ret);
bool port_find_token(const HttpHead *request, const char *port_secret, uint16_t port, PortToken *ret,
                     Buf *cookies);
const char *port_token_holder(const PortToken *token, const Sandbox *sandbox);
int port_forward(Request *request, Sandbox *sandbox, uint16_t port, Str cookies, Error *err);
