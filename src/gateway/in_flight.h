/* Tracks the connections and requests that are in progress, so that a change of policy or secrets can
 * cancel those that are no longer allowed.
 *
 * Each runs on a fiber of its own. Cancelling that fiber leaves its parent running, and the parent can
 * then tell the guest why. */
#pragma once

#include "async/fiber.h"
#include "base/error.h"

/* The caller owns it, and sets the first three fields. */
typedef struct InFlight {
    int (*run)(void *subject, Error *err);
    int (*check)(void *subject, Error *err); /* fails if it is no longer allowed; must not yield */
    void *subject;

    FiberGroup fiber; /* cancel this to end it */
    int result, check_result;
    Error *err, check_error;
    LIST_ENTRY(InFlight) link;
} InFlight;

typedef struct {
    LIST_HEAD(, InFlight) list;
    size_t n_cancelled;
    usec_t last_ended;
    Cond ended;
} InFlightSet;

/* Calls `run` on a new fiber. Returns its result, or the error of the `check` that cancelled it. Yields. */
int in_flight_run(InFlightSet *set, InFlight *item, Error *err);

/* Cancels everything whose `check` now fails, and returns once all of those have ended. Yields. */
int in_flight_recheck(InFlightSet *set);
