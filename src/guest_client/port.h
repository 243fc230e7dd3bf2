/* TCP connections to a port on the guest's loopback address, carried over the guest channel. Both functions
 * yield. */
#pragma once

#include "guest_client/call.h"

/* Fails with -ECONNREFUSED if nothing listens. Send with call_write(), and half-close with call_end_input().
 * Once both directions have ended, call_wait_done() waits until the last bytes have reached the port. */
int guest_connect(Channel *channel, uint16_t port, Call *call, Error *err);

/* Returns 1 with bytes from the port, valid until the next read, or 0 once it has closed its side. */
int guest_port_read(Call *call, Str *ret, Error *err);
