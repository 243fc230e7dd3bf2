#pragma once

#include "dialer/resolve.h"

/* Drops the addresses that are closed, and fails with -EACCES if that leaves none. */
int screen_addresses(const EgressConfig *egress, const Host *host, bool is_our_port, Addresses *addresses,
                     Error *err);
