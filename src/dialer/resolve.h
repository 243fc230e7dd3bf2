#pragma once

#include "config/config.h"

enum {
    MAX_ADDRESSES = 16
};

typedef struct {
    Address items[MAX_ADDRESSES];
    size_t count;
} Addresses;

/* A literal address, a fixed host, or else whatever the resolver says; IPv4 first. */
int resolve(const EgressConfig *egress, const Host *host, Addresses *ret, Error *err);
