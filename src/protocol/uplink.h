/* How a node's processes call the control servers: through the uplink, which has the node's key and the
 * network. The uplink passes on a call only if its name begins with the name of the process that makes it, so
 * the server cannot ask for what the vault may. docs/internals/fleet-design.md lists the calls. */
#pragma once

#include "protocol/peer.h"

#define UPLINK_TIMEOUT (1 * MINUTE)

/* Control's answer to a call about a sandbox that is no longer this node's at that epoch. A node gives the
 * same answer to a call about a sandbox that it has let go of. */
#define ERR_MOVED (-ESTALE)

/* As peer_call(). */
int uplink_call(const char *name, PeerMessage *request, PeerMessage *reply, usec_t timeout, Error *err);

/* The same for JSON alone. Consumes `body`. `ret` may be NULL. */
int uplink_ask(const char *name, json_t *body, json_t **ret, Error *err);

void uplink_disconnect(void);
