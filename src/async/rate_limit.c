#include "async/rate_limit.h"

#include "async/fiber.h"

static usec_t time_until_allowed(const RateLimit *limit, usec_t now) {
    return limit->spent_until - MIN(limit->spent_until, now + limit->interval * limit->burst);
}

static void count_event(RateLimit *limit, usec_t now) {
    limit->spent_until = MAX(limit->spent_until, now) + limit->interval;
}

int rate_limit_wait(RateLimit *limit) {
    usec_t now = clock_now(), pause = time_until_allowed(limit, now);
    count_event(limit, now);
    return pause ? fiber_sleep(pause) : 0;
}

bool rate_limit_try_at(RateLimit *limit, usec_t time) {
    bool is_allowed = time_until_allowed(limit, time) == 0;
    if (is_allowed)
        count_event(limit, time);
    return is_allowed;
}

bool rate_limit_try(RateLimit *limit) {
    return rate_limit_try_at(limit, clock_now());
}
