/* The server's TCP port. It has no network of its own, and cannot read the TLS key's file. */
#pragma once

#include "config/config.h"
#include "launcher/launcher.h"

typedef struct {
    int socket;
    int identity; /* sealed: the key and the certificates, or nothing */
} ApiPort;

/* With no address to listen on, a loopback port is reserved, for the server to open when it needs a URL. */
int api_port_choose(const Config *config, const ServeOptions *options, ListenAddress *ret, Error *err);

int api_port_open(const Config *config, ListenAddress wanted, ApiPort *ret, Error *err);
