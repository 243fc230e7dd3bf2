/* What a task has spent of its budget: a file that its gateway maps, so that no death loses a count. */
#pragma once

#include "policy/policy.h"

#define BUDGET_USAGE_HEADER "airlock-spent 1\n"

typedef struct {
    char header[sizeof(BUDGET_USAGE_HEADER) - 1];
    uint64_t of[BUDGET_COUNT];
} BudgetUsage;
