/* A rate limit: one event each `interval`, after an initial `burst` of them. */
#pragma once

#include "base/clock.h"

typedef struct {
    usec_t interval;
    uint64_t burst;
    usec_t spent_until; /* each event moves this on by `interval` */
} RateLimit;

#define RATE_LIMIT(per_second, burst_) ((RateLimit){.interval = SEC / (per_second), .burst = (burst_)})

/* Counts an event, and waits until it is allowed. Yields. */
int rate_limit_wait(RateLimit *limit);

/* Counts an event only if it is allowed now. */
bool rate_limit_try(RateLimit *limit);

/* The same for events that have times of their own, on any one clock. */
bool rate_limit_try_at(RateLimit *limit, usec_t time);
