/* From a host and a port to a connected socket. */
#pragma once

#include "config/config.h"
#include "policy/policy.h"

typedef struct {
    const EgressConfig *egress;
    uint16_t api_port;
    const Policy *policy; /* whose denied ranges hold too; may be NULL */
} Outbound;

/* Returns a socket, and the address that it leads to unless a company proxy chose that. -EACCES if the host
 * leads only to closed addresses. */
int outbound_connect(const Outbound *reach, const Host *host, uint16_t port, AddressText *ret, Error *err);
