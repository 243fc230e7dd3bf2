/* What the launcher sets up when it starts, and each of its children needs in order to answer a request. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

typedef struct {
    uid_t uids; /* the first uid of the home's range */
    int roots;  /* a read-only memfd: the CA certificates that gateways trust upstream */
    int config; /* a read-only memfd: the text of config.yaml */
    uint16_t api_port;
} Launcher;
