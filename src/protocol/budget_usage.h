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
