/* Leases a family's budget from the fleet; protocol/budget_usage.h has the file that it goes into. What is
 * leased counts as spent until it is given back, so the loss of a node never refills a budget. Every call
 * yields. */
#pragma once

#include "member/placement.h"

/* The hook lease_budget() of sandbox/host.h. */
int budget_lease(Sandbox *sandbox, BudgetItem item, uint64_t limit, uint64_t need, Error *err);

/* Gives back what is unspent, and reports what was spent without a lease. It is never repeated, so after a
 * failure the family loses the former. */
void budget_give_back(const Placement *placement);
