#include "async/rate_limit.h"

#include "async/fiber.h"

static usec_t time_until_allowed(const RateLimit *limit) {
    return limit->spent_until - MIN(limit->spent_until, after(limit->interval * limit->burst));
}

static void count_event(RateLimit *limit) {
    usec_t now = clock_now();
    limit->spent_until = MAX(limit->spent_until, now) + limit->interval;
}

int rate_limit_wait(RateLimit *limit) {
    usec_t pause = time_until_allowed(limit);
    count_event(limit);
    return pause ? fiber_sleep(pause) : 0;
}

bool rate_limit_try(RateLimit *limit) {
    bool is_allowed = time_until_allowed(limit) == 0;
    if (is_allowed)
        count_event(limit);
    return is_allowed;
}
