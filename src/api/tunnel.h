/* Joins a client's connection to a port in a guest: for one HTTP request, for a WebSocket, or for raw TCP.
 * The request must have been authorised. Each function takes over the connection, and yields until it ends.
 */
#pragma once

#include "api/request.h"
#include "guest_client/ssh.h"

/* Wakes the sandbox, and forwards the request without Airlock's credentials. `cookies` replace its own. */
int tunnel_http(Request *request, GuestHandle *guest, uint16_t port, Str cookies, Error *err);

/* Upgrades the connection to the port's raw bytes. */
int tunnel_tcp(Request *request, GuestHandle *guest, uint16_t port, Error *err);

/* The same for a stream of `airlock ssh`. The caller first checks the request with tunnel_require_upgrade().
 */
int tunnel_ssh(Request *request, GuestHandle *guest, const SshStream *stream, Error *err);
int tunnel_require_upgrade(const Request *request, Error *err);

/* Joins the request's WebSocket to the one at `path`. The server makes both handshakes itself, so that at the
 * API's origin the guest can write only frames, and no headers. */
int tunnel_websocket(Request *request, GuestHandle *guest, uint16_t port, Str path, Error *err);
