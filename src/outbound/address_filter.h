/* Keeps connections away from closed addresses: loopback, private ranges, cloud metadata and the host's own.
 * policy/address.h classifies them; this adds what only the running host knows. */
#pragma once

#include "outbound/addresses.h"

/* Drops the addresses that are closed, and fails with -EACCES if that leaves none. `is_our_port`
 * says that the connection is for the API's port. */
int filter_closed_addresses(const EgressConfig *egress, const Host *host, bool is_our_port,
                            Addresses *addresses, Error *err);

/* For a name that a company proxy will resolve: refuses those that are known to lead somewhere closed. */
int check_proxied_name(const Host *host, Error *err);

/* Fails with -EACCES if `host` is the name of the store's server, or of a bucket under that name. */
int check_not_store(const WebUrl *store, const Host *host, Error *err);

/* Drops the addresses that lead to the store's server, and fails with -EACCES if that leaves none. A public
 * address that its name resolves to is kept, since other sites may share it. Yields. */
int filter_store_addresses(const EgressConfig *egress, const WebUrl *store, const Host *host,
                           Addresses *addresses, Error *err);
