/* The servers of a fleet, which no guest may reach: its control servers, its nodes, its database and its
 * store. */
#pragma once

#include "base/alloc.h"
#include "outbound/addresses.h"
#include "policy/host.h"

typedef struct {
    WebUrl server; /* only its port is set if it is an address */
    Address address;
} FleetAddress;

/* Zero is the empty list. */
typedef ARRAY_OF(FleetAddress) FleetAddresses;

/* `host` is a name or an address. One that is neither is left out, as no guest could name it. */
void fleet_addresses_add(FleetAddresses *list, Str host, uint16_t port);

/* The same for a list of HOST:PORT, where an IPv6 address is in brackets. */
void fleet_addresses_add_all(FleetAddresses *list, const json_t *addresses);
void fleet_addresses_free(FleetAddresses *list);

/* Copies the entries for one port, so that the list may change while a check yields. */
void fleet_addresses_select(const FleetAddresses *list, uint16_t port, FleetAddresses *ret);

/* Both take such a selection, and fail with -EACCES. The second drops addresses, and fails if that leaves
 * none. It yields. */
int fleet_check_name(const FleetAddresses *closed, const Host *host, Error *err);
int fleet_filter_addresses(const EgressConfig *egress, const FleetAddresses *closed, const Host *host,
                           Addresses *addresses, Error *err);
