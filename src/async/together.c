#include "async/together.h"

#include "async/fiber.h"

typedef struct {
    const StepFunction *next;
    void *argument;
    Error *err;
    int result;
} Steps;

static void run_next(void *argument) {
    Steps *steps = argument;
    Error why = {};
    int r = (*steps->next++)(steps->argument, &why);
    if (r < 0 && steps->result == 0)
        steps->result = fail(steps->err, r, "%s", error_message(r, &why));
}

int run_together(const StepFunction *steps, void *argument, Error *err) {
    Steps all = {steps, argument, err};
    FiberGroup fibers = {};
    for (; *steps; steps++)
        fiber_spawn(&fibers, run_next, &all);
    fiber_group_wait_below(&fibers, 1, NEVER);
    fiber_group_stop(&fibers); /* passes a cancellation on */
    return all.result;
}
