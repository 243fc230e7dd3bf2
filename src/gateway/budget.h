/* Enforces the policy's budget of requests and bytes. The counters are in a file that a sandbox shares
 * with its forks. Going over the budget fails with -EACCES. Nothing here yields. */
#pragma once

#include "gateway/gateway.h"

/* Maps the counters. The caller keeps `fd`. */
int budget_open(Gateway *gateway, int fd, Error *err);

/* Checks that `amount` would fit, without counting it. */
int budget_check(const Gateway *gateway, BudgetItem item, uint64_t amount, Error *err);

/* Counts `amount` if it fits. A download is counted even if it does not, as it has already arrived. */
int budget_spend(Gateway *gateway, BudgetItem item, uint64_t amount, Error *err);

/* Counts one request or relayed connection, after checking that its `upload` bytes would fit. */
int budget_begin(Gateway *gateway, uint64_t upload, Error *err);
