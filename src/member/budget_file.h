/* A sandbox's PART_SPENT on a node, which is a LeasedBudget. Its gateway writes to it too. */
#pragma once

#include "protocol/budget_usage.h"
#include "sandbox/sandbox.h"

LeasedBudget budget_file_read(int file);

/* `array` is the offset of one in LeasedBudget. */
int budget_file_write(int file, size_t array, BudgetItem item, uint64_t count);

/* After a power cut, the file may show less than was spent. So all that was leased counts as spent. */
void budget_forfeit(const Sandbox *sandbox);
