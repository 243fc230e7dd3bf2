/* How much of its budget a sandbox has used. This is the layout of a file that its gateway maps into memory,
 * so the counts survive a crash of the gateway. */
#pragma once

#include "policy/policy.h"

#define BUDGET_USAGE_HEADER "airlock-spent 1\n"

typedef struct {
    char header[sizeof(BUDGET_USAGE_HEADER) - 1];
    uint64_t of[BUDGET_COUNT];
} BudgetUsage;

_Static_assert(BUDGET_COUNT == 3, "this is a stored format: a new item needs a new version and a migration");

/* In a fleet the file is longer, as a family may be spread over several nodes. Only the server writes the
 * rest. A gateway spends no more of a limited item than is leased, and asks the server for more in good time.
 */
typedef struct {
    BudgetUsage spent;
    uint64_t leased[BUDGET_COUNT];    /* to this file, including what it has spent */
    uint64_t elsewhere[BUDGET_COUNT]; /* what the rest of the family has spent, or holds */
    uint64_t low[BUDGET_COUNT];       /* with less than this left, it is time to ask */
} LeasedBudget;
