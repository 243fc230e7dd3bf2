/* Comparing rules with each other, in n log n time.
 *
 * Two patterns either nest or share no host. In the order of pattern_compare(), those that a pattern covers
 * come right after it. So one pass over the sorted rules need only remember, for each port, the widest rule
 * that still covers the one at hand. */
#pragma once

#include "policy/policy.h"

typedef struct {
    bool (*is_first)(const Rule *rule);
    bool (*is_second)(const Rule *rule);
    bool same_hosts; /* otherwise it is enough that either covers the other's */
} OverlapQuery;

/* Finds a rule of each kind such that the two share a port and hosts. */
bool overlap_find(const Policy *policy, const OverlapQuery *query, const Rule **first, const Rule **second);

/* The first rule of `policy` that opens a host and port which `ceiling` does not, or NULL. */
const Rule *overlap_find_uncovered(const Policy *policy, const Policy *key_policy);
