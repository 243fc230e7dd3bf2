/* The channels of an SSH connection: commands, and forwarded connections. Each is authorized by itself, and
 * runs on a fiber of its own. */
#pragma once

#include "gateway/ssh/bridge.h"

/* Takes a request from the peer of `link` to open a channel. */
void ssh_channel_begin(SshBridge *bridge, SshLink *link, ssh_message request);

/* Takes a request from the guest about one of its channels. */
void ssh_channel_deliver(SshBridge *bridge, ssh_message request);
