/* A node's part in a fleet. The node runs its sandboxes just as one machine does, and its SQLite is only a
 * journal for adopting them. This folder keeps the fleet's database, which is the truth, in step with that.
 *
 *     renewal.c     renews the node's lease, and learns which sandboxes are still its own
 *     placement.c   takes a sandbox from the fleet, and lets go of it again
 *     sync.c        reports a sandbox's state, its files and its audit records
 *     admission.c   asks before a sandbox is made or woken
 *     relays.c      carries the control servers' calls to a guest
 *     caches.c      fetches templates and volumes, and a sandbox that is about to move here
 *     budget.c      leases a family's budget
 *
 * This header has the state that they share. hooks.h starts and stops them. */
#pragma once

#include "async/tls.h"
#include "node/registry.h"
#include "protocol/node_lease.h"

typedef struct Placement Placement;

typedef struct Member {
    Node *node;
    FiberGroup tasks;
    LIST_HEAD(, Placement) placements;
    Cond placement_ended;
    bool has_adopted; /* the node's `changed` is broadcast when it is set */

    /* Maps what the last renewal listed, and the node does not have, to its epoch. `given_up` has those that
     * it has said so of, and so must never run. */
    json_t *missing, *given_up;

    bool is_pod;
    Cond renewal_wanted;
    bool is_new_boot;      /* the host has been restarted since the node last held a lease */
    NodeLease *lease;      /* the file, mapped */
    usec_t lease_duration; /* as the control servers last gave it */
    SSL_CTX *tls;          /* for their connections; NULL until the uplink has given the node's certificate */

    unsigned n_template_users; /* while there are any, no cached template is dropped */
} Member;
