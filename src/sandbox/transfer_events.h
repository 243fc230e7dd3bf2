/* Reports the progress of long transfers, as lines of a streamed response. */
#pragma once

#include "async/fiber.h"
#include "base/json.h"
#include "store/pieces.h"

/* Sends one line, which it consumes. It may yield. */
typedef int (*EventReporter)(void *context, json_t *event);

/* Set the first three, and leave the rest zero. It must not move once it has started. */
typedef struct {
    const Transfer *transfer;
    EventReporter report;
    void *context;

    FiberGroup fiber;
    bool is_over;
    Cond ended;
} TransferEvents;

/* From now on there is a "transfer" event every few seconds, while a transfer is under way. */
void transfer_events_start(TransferEvents *events);

/* Waits for a line that is being sent. Yields. */
void transfer_events_stop(TransferEvents *events);
#define _transfer_events_ _cleanup_(transfer_events_stop)
