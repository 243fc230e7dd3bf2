/* Enforces the policy's budget of requests and bytes. The counters are in a file that a sandbox shares
 * with its forks. Going over the budget fails with -EACCES.
 *
 * Everything that leaves is counted here first. So on a node of a fleet, this is also where traffic waits
 * while the node has no lease, or needs more of the family's budget. There the calls yield. */
#pragma once

#include "gateway/gateway.h"

/* Maps the counters, and the node's lease unless that is -1. The caller keeps the descriptors. */
int budget_open(Gateway *gateway, int counters, int node_lease, Error *err);

/* A fiber that leases budget ahead of need, so that traffic goes on while the control servers are down. */
void budget_keep_leased(void *gateway);

/* Checks that `amount` would fit, without counting it. */
int budget_check(Gateway *gateway, BudgetItem item, uint64_t amount, Error *err);

/* Counts `amount` if it fits. A download is counted even if it does not, as it has already arrived. */
int budget_spend(Gateway *gateway, BudgetItem item, uint64_t amount, Error *err);

/* Counts one request or relayed connection, after checking that its `upload` bytes would fit. */
int budget_begin(Gateway *gateway, uint64_t upload, Error *err);
