/* Opens the server's TCP port for it. The server cannot do that itself: it has no network access, and
 * cannot read the TLS key's file. */
#pragma once

#include "config/config.h"

typedef struct {
    int socket;
    int identity; /* a read-only memfd: the TLS key and certificates, or empty without TLS */
} ApiPort;

/* Chooses `override` if it is not NULL, or else the configured address. With neither, or with
 * `is_private`, it chooses a free loopback port. Such a port is only bound; the server starts to listen on
 * it when it first needs a URL. */
int api_port_choose(const Config *config, const char *override, bool is_private, ListenAddress *ret,
                    Error *err);

int api_port_open(const Config *config, ListenAddress wanted, ApiPort *ret, Error *err);

/* Its first step alone. Returns the socket. */
int api_port_bind(ListenAddress wanted, Error *err);

bool api_port_has_tls(const Config *config, const ListenAddress *address);
