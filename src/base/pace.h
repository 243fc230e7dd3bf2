/* A rate limit: one event each `interval`, after a first `burst` of them. */
#pragma once

#include "base/clock.h"

typedef struct {
    usec_t interval;
    uint64_t burst;
    usec_t spent_until;
} Pace;

#define PACE(per_second, burst_) ((Pace){.interval = SEC / (per_second), .burst = (burst_)})

/* Waits for its turn. */
int pace_wait(Pace *pace);

/* Takes a turn only if one is free now. */
bool pace_try(Pace *pace);
