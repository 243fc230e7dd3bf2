/* The server's connection to a sandbox's gateway.
 *
 * One fiber for each sandbox has the launcher start the gateway, and hands that its audit log, its files, its
 * policy and its sockets to the vault and the dialer. It then passes on every change. When the gateway hangs
 * up, the fiber does all of that again. Until a gateway is configured, nothing leaves the sandbox. */
#pragma once

#include "sandbox/sandbox.h"

/* Starts the fiber. The gateway of a spare is started, but not configured. */
void gateway_link_start(Sandbox *sandbox);

/* Waits for the first attempt to configure the gateway, and returns its result. Yields. */
int gateway_link_await(GatewayLink *link, Error *err);

/* Stops the fiber, and leaves the gateway running. Yields. */
void gateway_link_stop(GatewayLink *link);

/* Waits until the dialer, the vault and the gateway all have the sandbox's present policy, or it has no
 * gateway. Yields. */
int gateway_link_apply_policy(Sandbox *sandbox, Error *err);

/* Asks the fiber to give the gateway the next segment of the audit log. */
void gateway_link_renew_log(GatewayLink *link);

/* How long the guest has had no connection open, or 0 if that is not known. Yields. */
usec_t gateway_link_idle_time(GatewayLink *link);
