/* Holding a task to its budget. Each refusal is -EACCES. */
#pragma once

#include "gateway/main.h"

int budget_open(Gateway *gateway, int fd, Error *err);

/* Whether that much more would fit. */
int budget_check(const Gateway *gateway, BudgetItem item, uint64_t amount, Error *err);

/* What is refused on its way down has come all the same, and counts. */
int budget_spend(Gateway *gateway, BudgetItem item, uint64_t amount, Error *err);

/* Counts a request or a relayed connection, of which `upload` bytes are known to follow. */
int budget_begin(Gateway *gateway, uint64_t upload, Error *err);
