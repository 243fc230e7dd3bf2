/* SSH's port forwarding, between the client and the sandbox's own loopback address. */
#pragma once

#include "cli/ssh_proxy/connection.h"

/* Answers a request for a "direct-tcpip" channel (ssh -L, -D and -W), on a new fiber. Consumes `message`. */
void forward_to_sandbox(ProxyConnection *connection, ssh_message message);

/* Answers a request to listen in the sandbox (ssh -R), or to stop that. Yields. */
void forward_from_sandbox(ProxyConnection *connection, ssh_message message);
