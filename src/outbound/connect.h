/* Makes a connection to the outside: resolves the name, drops the closed addresses, and connects to one that
 * is left, or else goes through the company proxy. The caller has checked the host against the policy. */
#pragma once

#include "outbound/addresses.h"
#include "outbound/fleet_addresses.h"
#include "policy/policy.h"

typedef struct {
    const EgressConfig *egress;
    uint16_t api_port;
    const Policy *policy;        /* its denied address ranges apply too; may be NULL */
    const WebUrl *store;         /* the store's server, which is closed too; may be NULL */
    const FleetAddresses *fleet; /* those on the port that is dialled, which are closed too; may be NULL */
} Outbound;

/* Returns a socket, and the address that it leads to unless a company proxy chose that. -EACCES if the host
 * leads only to closed addresses. The caller closes the socket. Yields. */
int outbound_connect(const Outbound *outbound, const Host *host, uint16_t port, AddressText *ret, Error *err);

/* Tries each address in turn, whether or not it is closed. Returns a socket, and its address. Yields. */
int connect_to_any(const Addresses *addresses, uint16_t port, AddressText *ret);

/* For a server that the operator has named, so no address is closed. One on a private network is reached
 * directly, and any other through the company proxy. Yields. */
int outbound_connect_for_operator(const EgressConfig *egress, const Host *host, uint16_t port, Error *err);
