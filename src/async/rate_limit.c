#include "async/rate_limit.h"

#include "async/fiber.h"

static usec_t time_until_turn(const RateLimit *pace) {
    return pace->spent_until - MIN(pace->spent_until, after(pace->interval * pace->burst));
}

static void take_turn(RateLimit *pace) {
    usec_t now = clock_now();
    pace->spent_until = MAX(pace->spent_until, now) + pace->interval;
}

int rate_limit_wait(RateLimit *pace) {
    usec_t pause = time_until_turn(pace);
    take_turn(pace);
    return pause ? fiber_sleep(pause) : 0;
}

bool rate_limit_try(RateLimit *pace) {
    bool is_free = time_until_turn(pace) == 0;
    if (is_free)
        take_turn(pace);
    return is_free;
}
