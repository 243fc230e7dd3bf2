/* What the launcher hands to each process that it starts. */
#pragma once

#include "base/error.h"

enum {
    STARTUP_FD_READY = 3, /* closed once the role works; a role that cannot writes the reason first */
    STARTUP_FD_LISTENER,
    STARTUP_FD_INPUT, /* sealed: the text of config.yaml, or for a gateway or a puller the upstream roots */
    STARTUP_FD_TCP,   /* a gateway's: all that its guest dials. The server's: bound, and perhaps listening. */
    STARTUP_FD_DNS,   /* a gateway's */
    STARTUP_FD_TLS = STARTUP_FD_DNS,    /* the server's, sealed: its key and certificates, or nothing */
    STARTUP_FD_DIALER = STARTUP_FD_TCP, /* a puller's grant */
    STARTUP_FD_KEYS = STARTUP_FD_TCP,   /* the vault's, sealed: the operator's master keys, or nothing */
};

void startup_ready(void);
void startup_failed(const Error *err);

/* The launcher's side: waits on the other end of STARTUP_FD_READY. */
int startup_await(int fd, const char *name, Error *err);
