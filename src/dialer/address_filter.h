#pragma once

#include "dialer/resolve.h"

/* Drops the addresses that are closed, and fails with -EACCES if that leaves none. */
int filter_closed_addresses(const EgressConfig *egress, const Host *host, bool is_our_port,
                            Addresses *addresses, Error *err);

/* For a name that a company proxy will resolve: refuses those that are known to lead somewhere closed. */
int check_proxied_name(const Host *host, Error *err);
