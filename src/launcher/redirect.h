/* The nftables rules of a sandbox's network namespace. Isolation does not depend on them: without them the
 * guest still has no route. They deliver its TCP and DNS traffic to the gateway, and make everything else
 * fail at once instead of timing out. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* Replaces the rules of the caller's namespace, in one transaction. The caller should be a process that soon
 * exits, since a socket is left open: closing it would wait 10 ms or more for the kernel to tidy up. */
int redirect_install(uint16_t tcp_port, Error *err);
