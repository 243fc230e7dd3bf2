#include "base/pace.h"

#include "base/fiber.h"

static usec_t time_until_turn(const Pace *pace) {
    return pace->spent_until - MIN(pace->spent_until, after(pace->interval * pace->burst));
}

static void take_turn(Pace *pace) {
    usec_t now = clock_now();
    pace->spent_until = MAX(pace->spent_until, now) + pace->interval;
}

int pace_wait(Pace *pace) {
    usec_t pause = time_until_turn(pace);
    take_turn(pace);
    return pause ? fiber_sleep(pause) : 0;
}

bool pace_try(Pace *pace) {
    bool is_free = time_until_turn(pace) == 0;
    if (is_free)
        take_turn(pace);
    return is_free;
}
