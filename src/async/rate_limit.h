/* A rate limit: one event each `interval`, after a first `burst` of them. */
#pragma once

#include "base/clock.h"

typedef struct {
    usec_t interval;
    uint64_t burst;
    usec_t spent_until;
} RateLimit;

#define RATE_LIMIT(per_second, burst_) ((RateLimit){.interval = SEC / (per_second), .burst = (burst_)})

/* Waits for its turn. */
int rate_limit_wait(RateLimit *pace);

/* Takes a turn only if one is free now. */
bool rate_limit_try(RateLimit *pace);
