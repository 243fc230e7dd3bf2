/* Finding a fleet's control servers by its URL, and enrolling with them.
 *
 * The URL may lead through a proxy that ends TLS, so nothing that comes from it is trusted. It only names the
 * control servers and gives the fleet's CA, whose digest the node knows from its token. The token itself goes
 * to a control server that has proved itself under that CA. Both calls yield. */
#pragma once

#include "uplink/identity.h"

/* Gives {"pem", "controls"}. The URL's own host and port are among the latter. */
int fleet_discover(const char *url, Str ca_digest, json_t **ret, Error *err);

/* Waits a little for a control server that is not up yet. */
int uplink_enrol(Identity *identity, Str token, Error *err);
