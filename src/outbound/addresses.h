/* Finds the addresses of a host. It does not check whether they are open. */
#pragma once

#include "config/config.h"

enum {
    MAX_ADDRESSES = 16
};

typedef struct {
    Address items[MAX_ADDRESSES];
    size_t count;
} Addresses;

/* A literal address, the one in egress.hosts, or else those from DNS, IPv4 first. Yields. */
int resolve(const EgressConfig *egress, const Host *host, Addresses *ret, Error *err);
