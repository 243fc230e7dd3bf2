/* Who may reach a guest's port. Port P of sandbox S has a host name of its own, P-S.DOMAIN, so its pages
 * share an origin neither with the API nor with another port. */
#pragma once

#include "api/port_token.h"
#include "api/tunnel.h"

/* Whether the request's Host is a port's. Such a request never reaches the API. */
bool port_is_addressed(const HttpHead *request);
int port_proxy(Request *request, Error *err);

/* The id that a connection with that token counts against: the key's, or else the sandbox's. NULL if the key
 * is gone. */
const char *port_token_holder(const PortToken *token, const Sandbox *sandbox);

/* {"url", "link", "token"} */
int port_describe(const Request *request, const Sandbox *sandbox, uint16_t port, json_t **ret, Error *err);

/* As port_find_token(), for a token whose key still exists, against which it then counts the connection.
 * Returns a TokenPlace. `sandbox` may be NULL. */
int port_admit(Request *request, const Sandbox *sandbox, uint16_t port, PortToken *token, Buf *cookies,
               Error *err);
