#include "gateway/in_flight.h"

static void run(void *argument) {
    InFlight *item = argument;
    item->result = item->run(item->subject, item->err);
}

int in_flight_run(InFlightSet *set, InFlight *item, Error *err) {
    item->err = err;
    LIST_INSERT_HEAD(&set->list, item, link);
    fiber_spawn(&item->fiber, run, item);
    fiber_group_wait_below(&item->fiber, 1, NEVER);
    fiber_group_stop(&item->fiber);
    LIST_REMOVE(item, link);
    set->last_ended = clock_now();
    if (item->check_result == 0)
        return item->result;

    set->n_cancelled--;
    cond_broadcast(&set->ended);
    *err = item->check_error;
    return item->check_result;
}

int in_flight_recheck(InFlightSet *set) {
    InFlight *item;
    LIST_FOREACH(item, &set->list, link) {
        if (item->check_result < 0 || item->fiber.count == 0 ||
            (item->check_result = item->check(item->subject, &item->check_error)) == 0)
            continue;
        set->n_cancelled++;
        fiber_group_cancel(&item->fiber);
    }
    while (set->n_cancelled > 0)
        TRY(cond_wait(&set->ended, NEVER));
    return 0;
}
