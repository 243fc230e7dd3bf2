/* Whatever is under way through the gateway, so that a change of policy can cut it. */
#pragma once

#include "async/fiber.h"
#include "base/error.h"

typedef struct Passage {
    int (*run)(void *subject, Error *err);
    int (*check)(void *subject, Error *err); /* fails if it may no longer go on; never waits */
    void *subject;

    FiberGroup fiber; /* cancelling this ends it */
    int result, verdict;
    Error *err, why_cut;
    LIST_ENTRY(Passage) link;
} Passage;

typedef struct {
    LIST_HEAD(, Passage) list;
    size_t n_cut;
    usec_t last_ended;
    Cond ended;
} Passages;

/* Runs it on a fiber of its own, so that the caller can still speak to the guest after a cut. Returns what
 * `run` did, or what the `check` that cut it did. */
int passage_run(Passages *passages, Passage *passage, Error *err);

/* Returns once all that fail their check have ended. */
int passages_sweep(Passages *passages);
