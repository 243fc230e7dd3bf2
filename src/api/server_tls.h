/* TLS on the server's port. The key and the certificates come from the launcher; see server_identity.h. */
#pragma once

#include "api/server.h"

/* From STARTUP_FD_TLS. If that is empty, the server speaks plain HTTP. */
int server_tls_load(Server *server, Error *err);

/* Asks the launcher for them again, now and then each minute, so that a renewal needs no restart. Yields. */
void server_tls_keep_fresh(Server *server);

/* Completes the handshake, or tells a client that speaks plain HTTP why not. */
int server_tls_accept(Client *client);
