/* Keeps connections away from closed addresses: loopback, private ranges, cloud metadata and the host's own.
 * policy/address.h classifies them; this adds what only the running host knows. Nothing here yields. */
#pragma once

#include "outbound/addresses.h"

/* Drops the addresses that are closed, and fails with -EACCES if that leaves none. `is_our_port`
 * says that the connection is for the API's port. */
int filter_closed_addresses(const EgressConfig *egress, const Host *host, bool is_our_port,
                            Addresses *addresses, Error *err);

/* For a name that a company proxy will resolve: refuses those that are known to lead somewhere closed. */
int check_proxied_name(const Host *host, Error *err);
