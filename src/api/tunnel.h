/* Carries a client's connection to a guest's port. One connection carries one request, which is parsed here
 * and written out afresh without our credentials. The guest's answer is passed on unread. */
#pragma once

#include "api/request.h"

/* For a request that has been let in. `cookies` are the guest's own. */
int port_forward(Request *request, Sandbox *sandbox, uint16_t port, Str cookies, Error *err);

/* Upgrades the connection to the port's raw bytes. */
int port_tunnel(Request *request, Sandbox *sandbox, uint16_t port, Error *err);

/* Joins the request's WebSocket to the one at `path`. We make both handshakes, so that at the API's origin
 * the guest writes only frames. */
int port_websocket(Request *request, Sandbox *sandbox, uint16_t port, Str path, Error *err);
