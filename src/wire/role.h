/* What the launcher hands to each process that it starts. */
#pragma once

#include "base/error.h"

enum {
    ROLE_FD_READY = 3, /* closed once the role works; a role that cannot writes the reason first */
    ROLE_FD_LISTENER,
    ROLE_FD_INPUT, /* sealed: the text of config.yaml, or for a gateway or a puller the upstream roots */
    ROLE_FD_TCP,   /* a gateway's: all that its guest dials. The server's: bound, and perhaps listening. */
    ROLE_FD_DNS,   /* a gateway's */
    ROLE_FD_TLS = ROLE_FD_DNS,    /* the server's, sealed: its key and certificates, or nothing */
    ROLE_FD_DIALER = ROLE_FD_TCP, /* a puller's grant */
    ROLE_FD_KEYS = ROLE_FD_TCP,   /* the vault's, sealed: the operator's master keys, or nothing */
};

void role_ready(void);
void role_failed(const Error *err);

/* The launcher's side: waits on the other end of ROLE_FD_READY. */
int role_await(int fd, const char *name, Error *err);
