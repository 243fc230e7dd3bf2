/* The entry point of the server process: the HTTP APIs in front of the service. */
#pragma once

#include "service/service.h"

typedef struct {
    const Config *config;
    const VmmDriver *driver;
    bool background;   /* a client started it, and it exits once idle */
    bool asks_for_tls; /* it speaks TLS, and gets even its first certificate from the service */
} ServerOptions;

/* Returns once the server has been stopped. */
int server_main(const ServerOptions *options, Error *err);
