/* Finds rules that overlap, in O(n log n) time. The rules that it returns point into the lists it was
 * given.
 *
 * Two patterns either nest or share no host. In the order of pattern_compare(), a pattern is directly
 * followed by those that it covers. So one pass over the sorted rules needs to remember, for each port,
 * only the widest rule that still covers the current one. */
#pragma once

#include "policy/rule.h"

typedef struct {
    Rule *const *items;
    size_t count;
} RuleList;

typedef struct {
    bool (*is_first)(const Rule *rule);
    bool (*is_second)(const Rule *rule);
    bool same_hosts; /* otherwise it is enough that either covers the other's */
} OverlapQuery;

/* Finds a rule of each kind such that the two share a port and hosts. */
bool overlap_find(RuleList rules, const OverlapQuery *query, const Rule **first, const Rule **second);

/* The first of `rules` that opens a host and port which no rule of `limit` opens, or NULL. */
const Rule *overlap_find_uncovered(RuleList rules, RuleList limit);
