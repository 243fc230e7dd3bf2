/* A grant is a socket on which the vault or the dialer serves one sandbox's gateway. The server sets it up
 * and names the sandbox, so a gateway never says who it is. This is the list that each of those two keeps.
 * The caller owns each GrantLink. Nothing here yields. */
#pragma once

#include "protocol/message.h"

typedef struct GrantLink {
    char sandbox[33];
    int fd;
    LIST_ENTRY(GrantLink) link;
} GrantLink;

typedef LIST_HEAD(, GrantLink) Grants;

/* Takes the socket from the server's request, and shuts down the sandbox's previous grant, so that a
 * gateway cannot pile them up by asking to be reconfigured. */
int grant_open(Grants *grants, GrantLink *grant, Message *request);

/* Finds the latest grant for the sandbox that the server's request names. */
int grant_find(const Grants *grants, const Message *request, GrantLink **ret, Error *err);

/* Takes it off the list. Whoever serves the socket closes that. */
void grant_close(GrantLink *grant);
