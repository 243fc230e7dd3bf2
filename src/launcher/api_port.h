/* Opens the server's TCP port for it. The server cannot do that itself: it has no network access, and
 * cannot read the TLS key's file. */
#pragma once

#include "config/config.h"
#include "launcher/launcher.h"

typedef struct {
    int socket;
    int identity; /* a read-only memfd: the TLS key and certificates, or empty without TLS */
} ApiPort;

/* If no address is configured, this chooses a free loopback port. It is only bound; the server starts to
 * listen on it when it first needs a URL. */
int api_port_choose(const Config *config, const ServeOptions *options, ListenAddress *ret, Error *err);

int api_port_open(const Config *config, ListenAddress wanted, ApiPort *ret, Error *err);
