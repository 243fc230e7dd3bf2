/* The fence stops a node's guests when its lease has ended and the server has not paused them, as a dead one
 * cannot. A control server gives a sandbox to another node only after that, so no sandbox runs twice.
 *
 * It is a process of root's that outlives the launcher for as long as any guest does. It stops each VMM with
 * SIGSTOP, and continues it once the lease holds again. The server renews the lease only after it has removed
 * the guests that are no longer its own. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

#define FENCE "fence"

/* Replaces the one that an earlier launcher has left. Returns its pid. */
pid_t fence_start(uid_t uids, Error *err);

/* Ends it, unless a guest is running. */
void fence_stop(uid_t uids);

int fence_main(uid_t uids, Error *err);
