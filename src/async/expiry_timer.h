/* Ends things when their time is up: keys, console sessions, secrets, old audit logs.
 *
 * Those times are on the wall clock, which may be set, or run on while the host is suspended. The timer looks
 * at that clock at least every ten seconds, so it is never later than that.
 *
 * The owner keeps its own items. The timer only decides when to call the owner's function. */
#pragma once

#include "async/fiber.h"

/* Ends whatever is due at `now`, and returns when it should next be called, or NEVER. Both are wall-clock
 * times. It may yield. */
typedef usec_t ExpiryFunction(void *context, usec_t now);

/* Zero is a valid initial state. */
typedef struct {
    ExpiryFunction *expire;
    void *context;
    bool is_rescheduled;
    Cond rescheduled;
} ExpiryTimer;

/* Adds a fiber to `group` that calls `expire` at once, and then whenever it is due, until the group is
 * cancelled. The timer must outlive that fiber. */
void expiry_timer_start(ExpiryTimer *timer, FiberGroup *group, ExpiryFunction *expire, void *context);

/* Has `expire` called again soon, even if it is running now. Call this after adding an item. */
void expiry_timer_reschedule(ExpiryTimer *timer);
