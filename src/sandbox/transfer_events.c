#include "sandbox/transfer_events.h"

#define INTERVAL (5 * SEC)

static void report_often(void *argument) {
    TransferEvents *events = argument;
    const Transfer *transfer = events->transfer;
    while (!events->is_over && cond_wait(&events->ended, after(INTERVAL)) == -ETIMEDOUT)
        if (transfer->total > 0)
            events->report(events->context,
                           json_pack("{ss, ss, sI, sI}", "event", "transfer", "direction",
                                     transfer->is_upload ? "upload" : "download", "done_bytes",
                                     (json_int_t)transfer->done, "total_bytes", (json_int_t)transfer->total));
}

void transfer_events_start(TransferEvents *events) {
    fiber_spawn(&events->fiber, report_often, events);
}

void transfer_events_stop(TransferEvents *events) {
    events->is_over = true;
    cond_broadcast(&events->ended);
    fiber_group_wait_below(&events->fiber, 1, NEVER);
    fiber_group_stop(&events->fiber);
}
