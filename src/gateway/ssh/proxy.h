/* The SSH server that the guest talks to. It ends the guest's SSH, and speaks its own to the real server. */
#pragma once

#include "gateway/flow.h"

/* See protocols.h. */
int ssh_proxy_serve(Flow *flow, Error *err);

/* Does a key exchange and no more. The guest's ssh asks this of the gateway's own address, which nobody else
 * can answer for, to learn which host key it can trust without a prompt. A sandbox with no SSH key gets no
 * answer. Yields. */
void ssh_proxy_show_host_key(Flow *flow);
