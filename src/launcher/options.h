/* How the launcher was asked to run. */
#pragma once

#include <stdbool.h>

typedef struct {
    const char *listen;      /* overrides config.yaml */
    const char *join, *node; /* the URL of a fleet to join, and the name to have there; both may be NULL */
    const char *service_account; /* for a node that is a pod, the folder that join.h describes; else NULL */
    bool background;             /* reports on STARTUP_FD_READY, logs to a file, and exits once idle */
    bool suspends;               /* suspends every sandbox and exits, instead of serving */
    bool exports;                /* it then writes protocol/home_export.h too; its stdin is the home's lock */
} ServeOptions;
