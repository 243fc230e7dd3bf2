#include "async/expiry_timer.h"

#define CLOCK_CHECK_INTERVAL (10 * SEC)

/* A clock that was set back ends the wait too, as `due` may have been reckoned from `last_run`. Waits at
 * least once, so that other fibers run, and cancellation is seen, even if something is always due. */
static int wait_until_due(ExpiryTimer *timer, usec_t last_run, usec_t due) {
    usec_t now = clock_wall();
    do {
        usec_t left = timer->is_rescheduled ? 0 : due - MIN(due, now);
        usec_t deadline = due == NEVER && left > 0 ? NEVER : after(MIN(left, CLOCK_CHECK_INTERVAL));
        if (cond_wait(&timer->rescheduled, deadline) == -ECANCELED)
            return -ECANCELED;
        now = clock_wall();
    } while (!timer->is_rescheduled && now < due && now >= last_run);
    return 0;
}

static void run_timer(void *argument) {
    ExpiryTimer *timer = argument;
    usec_t now, due;
    do {
        timer->is_rescheduled = false;
        now = clock_wall();
        due = timer->expire(timer->context, now);
    } while (wait_until_due(timer, now, due) == 0);
}

void expiry_timer_start(ExpiryTimer *timer, FiberGroup *group, ExpiryFunction *expire, void *context) {
    timer->expire = expire;
    timer->context = context;
    fiber_spawn(group, run_timer, timer);
}

void expiry_timer_reschedule(ExpiryTimer *timer) {
    timer->is_rescheduled = true;
    cond_broadcast(&timer->rescheduled);
}
