/* The launcher is the one process that stays root. It starts the vault, the dialer and the server, and
 * starts them again when they die. On the server's request it makes and removes jails; see requests.c.
 * For the vault it runs
 * errands; see errands.c. It reads nothing that a guest wrote, and keeps no state but what is on the host. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

typedef struct {
    uid_t uids; /* the first of the home's range */
    int roots;  /* sealed: the certificates that gateways trust upstream */
    int config; /* sealed: the text of config.yaml */
    uint16_t api_port;
} Launcher;

typedef struct {
    const char *listen; /* overrides config.yaml */
    bool background;    /* reports on STARTUP_FD_READY, logs to a file, and exits once idle */
    bool suspends;      /* suspends every sandbox and exits, in place of serving */
} ServeOptions;

/* Returns when the server has been shut down; if the host is going down, after suspending the sandboxes too.
 * -EBUSY if the home has a launcher already. */
int launcher_serve(const ServeOptions *options, Error *err);

/* Suspends every sandbox that is in memory. No server may be running. */
int launcher_suspend_all(Error *err);

/* In a child of the launcher: answers the one request on `fd`. */
void launcher_answer_server(const Launcher *launcher, int fd);
void launcher_answer_vault(const Launcher *launcher, int fd);
