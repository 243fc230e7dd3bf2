/* How a host process starts: the descriptors that the launcher passes to it, and how it reports back that it
 * is ready or has failed. */
#pragma once

#include "base/error.h"

enum {
    STARTUP_FD_READY = 3, /* for startup_ready() and startup_failed() */
    STARTUP_FD_LISTENER,  /* the Unix socket on which it is called */
    STARTUP_FD_INPUT,     /* a read-only memfd: config.yaml, or for a gateway or a puller the CAs to trust */
    STARTUP_FD_TCP,       /* gateway: accepts all its guest's connections; server: its API port, bound */
    STARTUP_FD_DNS,       /* gateway: receives its guest's queries */
    STARTUP_FD_CPU,       /* server: a read-only memfd with the processor that guests get */
    STARTUP_FD_TLS = STARTUP_FD_DNS,    /* server: a read-only memfd with its key and certificates, if any */
    STARTUP_FD_DIALER = STARTUP_FD_TCP, /* puller: its grant from the dialer */
    STARTUP_FD_TOKEN = STARTUP_FD_TCP,  /* uplink: a read-only memfd with the join token, if any */
    STARTUP_FD_KEYS = STARTUP_FD_TCP,   /* vault: a read-only memfd with the operator's master keys, if any */
};

void startup_ready(void);

/* Tells the launcher why the process cannot start. After startup_ready(), it logs the error instead. */
void startup_failed(const Error *err);

/* The launcher's side: waits on the other end of STARTUP_FD_READY. Yields; outside a fiber, blocks. */
int startup_await(int fd, const char *name, Error *err);
