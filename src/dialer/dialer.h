/* The dialer is the host process through which all of a sandbox's traffic leaves.
 *
 * For each sandbox the server passes in one end of a socket, together with that sandbox's policy. The gateway
 * holds the other end, and may make these calls on it:
 *
 *     dial {"to": "HOST:PORT"}   is answered with {"address"} and a connected socket
 *     lookup {"name", "type"}    is answered with {"records"} in base64; see outbound/records.h
 *     lookup.available           fails if this host makes no such lookups
 *
 * The dialer does not trust the gateway, so it checks each call against the policy again. It resolves a name
 * itself, checks the address, and connects to that same address. It reads none of the traffic. */
#pragma once

#include "config/config.h"

/* Serves until the process is stopped. `api_port` stays closed on the host's own addresses, and so does
 * `store_endpoint`, which is a URL or NULL. */
int dialer_main(const Config *config, uint16_t api_port, const char *store_endpoint, Error *err);
