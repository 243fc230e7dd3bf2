/* `metrics_listen`: a port on which Prometheus reads a fleet's metrics, with no key and no TLS. It shows
 * nothing of tenants or their sandboxes. */
#pragma once

#include "api/server.h"

/* Does nothing if the address has no port. */
int metrics_port_open(Server *server, ListenAddress address, Error *err);
