/* A grant is a socket on which the vault or the dialer serves one sandbox's gateway. */
#pragma once

#include "protocol/message.h"

typedef struct GrantLink {
    char sandbox[33];
    int fd;
    LIST_ENTRY(GrantLink) link;
} GrantLink;

typedef LIST_HEAD(, GrantLink) Grants;

/* Takes the socket from the server's request, and hangs up on the sandbox's earlier grant: a gateway that
 * keeps asking to be configured anew does not get to collect them. */
int grant_open(Grants *grants, GrantLink *grant, Message *request);

/* The latest for the sandbox that the server's request names. */
int grant_find(const Grants *grants, const Message *request, GrantLink **ret, Error *err);

/* The socket is left to whoever serves it. */
void grant_close(GrantLink *grant);
