/* Runs c-ares on a fiber. Each lookup has a Resolver of its own, so sandboxes share no socket and no cache.
 */
#pragma once

/* What newer releases of c-ares offer in place of ares_query() and its parsers is missing from 1.18. */
#define CARES_NO_DEPRECATED
#include <ares.h>
#include <poll.h>

#include "config/config.h"

enum {
    RESOLVER_MAX_SOCKETS = 32 /* two for each name server that it tries */
};

/* Starts zeroed, and must not move while it is open. */
typedef struct {
    ares_channel channel;
    struct pollfd sockets[RESOLVER_MAX_SOCKETS]; /* those that c-ares waits on */
    size_t n_sockets;
} Resolver;

/* It asks egress.resolver, or else the host's name servers. It applies no search domain, so the name that was
 * judged is the name that is looked up. */
int resolver_open(Resolver *resolver, const EgressConfig *egress, Error *err);

/* Lets c-ares work until a query's callback has set `*done`. Yields. */
int resolver_wait(Resolver *resolver, const bool *done);

/* Calls the callback of any query that is still waiting, so that callback's argument must outlive this. */
void resolver_close(Resolver *resolver);
#define _resolver_ _cleanup_(resolver_close)
