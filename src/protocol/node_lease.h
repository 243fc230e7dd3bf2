/* A node's lease, as the file HOME_NODE_LEASE. The server writes it. The gateways and the fence read it,
 * since they have to act when the lease ends even if the server is dead.
 *
 * Times are on CLOCK_BOOTTIME, which nobody can set, and which goes on while the host is suspended. */
#pragma once

#include <signal.h>

#include "base/clock.h"

typedef struct {
    char boot_id[40]; /* the times mean nothing after a reboot */
    uint64_t ends;
    uint64_t paused_for; /* equals `ends` once the server has paused every guest because of that */
    uint64_t has_left;   /* it is a pod, and no longer in the fleet, so its next start joins again */
} NodeLease;

/* With this, the launcher tells a pod's server to have the node drained and removed. */
#define SIGNAL_LEAVE SIGUSR1

/* How long after the end the fence waits for the server to have paused the guests. */
#define FENCE_DELAY (1 * SEC)

usec_t lease_clock(void);

/* A lease of the present boot that has ended. Blocks. */
NodeLease node_lease_new(void);

/* The same if the file is missing, or is from an earlier boot. Blocks. */
NodeLease node_lease_read(void);

/* Whether a lease that is mapped into memory still holds. */
static inline bool node_lease_holds(const NodeLease *lease) {
    return lease_clock() < __atomic_load_n(&lease->ends, __ATOMIC_ACQUIRE);
}
