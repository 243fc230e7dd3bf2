/* The ways from a client to a guest's port.
 *
 * Port P of sandbox S has a host name of its own, P-S.DOMAIN, so its pages share an origin neither with the
 * API nor with another port. One connection carries one request, which is parsed here and written out afresh
 * without our credentials. The guest's answer is passed on unread. */
#pragma once

#include "api/api.h"
#include "api/port_token.h"

/* Whether the request's Host is a port's. Such a request never reaches the API. */
bool port_is_addressed(const HttpHead *request);
int port_proxy(Request *request, Error *err);

/* For a request that has been let in. `cookies` are the guest's own. */
int port_forward(Request *request, Sandbox *sandbox, uint16_t port, Str cookies, Error *err);

/* The id that a connection with that token counts against: the key's, or else the sandbox's. NULL if the key
 * is gone. */
const char *port_token_holder(const PortToken *token, const Sandbox *sandbox);

/* {"url", "link", "token"} */
int port_describe(const Request *request, const Sandbox *sandbox, uint16_t port, json_t **ret, Error *err);

/* Upgrades the connection to the port's raw bytes. */
int port_tunnel(Request *request, Sandbox *sandbox, uint16_t port, Error *err);

/* Joins the request's WebSocket to the one at `path`. We make both handshakes, so that at the API's origin
 * the guest writes only frames. */
int port_websocket(Request *request, Sandbox *sandbox, uint16_t port, Str path, Error *err);

/* As port_find_token(), for a token whose key still exists, against which it then counts the connection.
 * Returns a TokenPlace. `sandbox` may be NULL. */
int port_admit(Request *request, const Sandbox *sandbox, uint16_t port, PortToken *token, Buf *cookies,
               Error *err);
