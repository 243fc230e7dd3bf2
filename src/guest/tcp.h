/* The guest's TCP sockets: relaying a connection from the host to a port, and resetting those that lead out.
 */
#pragma once

#include "guest/worker.h"

/* Connects to one of the guest's own ports, whichever of its addresses that is bound to. */
extern const Worker connect_worker;

/* In a worker: relays between the host and a non-blocking socket, until both directions have ended. */
int tcp_relay(int fd);

/* Resets every connection that goes through the gateway. A new gateway knows none of them, and a program that
 * only reads would otherwise never find out. */
int tcp_reset_outbound(void);

/* The same in every other network namespace, for the connections that were made to a name. */
void tcp_reset_outbound_of_containers(void);
