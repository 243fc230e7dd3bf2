/* The names that the server gives out for itself. Under TLS, its certificate covers them. */
#pragma once

#include "api/server.h"

/* Of the API, with no path. Unless the server knows of a better name, it works from its own host only. */
void server_put_url(Buf *out, const Server *server);

/* The domain below which guests' ports have their names. */
const char *server_port_domain(const Server *server);
