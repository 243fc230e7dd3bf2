/* Checks that a request is for the host that was dialled, and rewrites it into the form that goes
 * upstream. No I/O. */
#pragma once

#include "http/head.h"
#include "policy/host.h"

typedef struct {
    const Host *host;
    uint16_t port;
    bool is_tls;
} DialTarget;

/* Fails with -EACCES for CONNECT, and for a request that names another host or port. Otherwise leaves the
 * request in origin form, with the gateway's own Host header and no hop-by-hop headers. Returns 1 if it
 * asks for a WebSocket, which is the only upgrade that is passed on. */
int request_normalize(HttpHead *request, DialTarget dialled, Error *err);
