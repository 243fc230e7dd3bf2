/* A rate limit for each source address, so that one stranger cannot use up what all others need. */
#pragma once

#include "async/rate_limit.h"
#include "policy/address.h"

/* Sources share these by a hash, so the size is fixed. */
typedef struct {
    usec_t spent_until[1024];
} SourceLimits;

/* As rate_limit_try(). An IPv6 source is its /64, since one host may have all of that. */
bool source_limit_try(SourceLimits *limits, RateLimit rate, const Address *source);
