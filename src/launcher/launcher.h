/* The launcher runs as root. It starts the resizer, the vault, the dialer and the server, and restarts them
 * when they die. On a node of a fleet it starts the uplink and the fence too. It also does the few things for
 * them that need root: see server_requests.h and vault_requests.h.
 *
 * It parses nothing that a guest wrote, and keeps no state in memory that matters after a restart: jails
 * are found again from their folders and cgroups. It has no fibers. Each request is answered by a forked
 * child, which may block. */
#pragma once

#include "base/error.h"
#include "launcher/options.h"

/* Runs until the server is shut down. If the host is shutting down, it then suspends the sandboxes. Fails
 * with -EBUSY if the home already has a launcher. */
int launcher_serve(const ServeOptions *options, Error *err);

/* Suspends every sandbox that is in memory. No server may be running. */
int launcher_suspend_all(Error *err);

/* For `airlock control --import`, which holds the home's lock, and passes that as stdin. */
#define EXPORTING_LAUNCHER "exporter"
int launcher_export(Error *err);
