/* Judging one request on an inspected connection, with no I/O. */
#pragma once

#include "http/head.h"
#include "policy/host.h"

typedef struct {
    const Host *host;
    uint16_t port;
    bool is_tls;
} DialTarget;

/* Refuses, with -EACCES, a request that names anything but what was dialled. Otherwise rewrites it into
 * what goes upstream: origin form, our own Host  and no hop-by-hop fields. Returns 1 if
 * it asks for a WebSocket, the one upgrade that is passed on. */
int request_normalize(HttpHead *request, DialTarget dialled, Error *err);
