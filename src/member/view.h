/* A sandbox's view: all that a control server needs to answer questions about it without asking its node. The
 * node makes it, and the fleet's database keeps the latest.
 *
 *     description   as the API shows it
 *     info          {"expires", "annotations", "running", "builder", "helper", "leased", "expiry"}, for
 * SandboxInfo guest         {"user", "env"} of its commands port_secret   which signs its tokens platform
 * that its memory needs saved_bytes, spent   its usage, as far as that outlasts its VMM */
#pragma once

#include "sandbox/sandbox.h"

json_t *sandbox_view(const Sandbox *sandbox);

/* For a sandbox that no node will be watching, or NULL for never. Its timeout, if it has one, stands still.
 */
json_t *sandbox_removal_time(const Sandbox *sandbox);
