/* What the launcher sets up when it starts, and each of its children needs in order to answer a request. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <unistd.h>

typedef struct {
    uid_t uids; /* the first uid of the home's range */
    int roots;  /* a read-only memfd: the CA certificates that gateways trust upstream */
    int config; /* a read-only memfd: the text of config.yaml */
    uint16_t api_port;
    bool has_one_uid; /* it is a control server's, whose processes all run as the user who started it */
} Launcher;

static inline uid_t launcher_uid(const Launcher *launcher, uid_t offset) {
    return launcher->has_one_uid ? geteuid() : launcher->uids + offset;
}
