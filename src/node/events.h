/* A ring of the latest changes of state of a node's sandboxes, for clients that follow them. It is kept only
 * in memory. Nothing here yields. */
#pragma once

#include "async/fiber.h"
#include "base/json.h"

enum {
    EVENTS_KEPT = 4096
};

typedef struct {
    json_t *ring[EVENTS_KEPT];
    uint64_t first, next; /* they start at the server's start time, so they rise across restarts too */
    Cond added;
} Events;

void events_init(Events *events);
void events_free(Events *events);

/* Consumes `fields`, and puts `seq` and `time` in front of them. */
void events_add(Events *events, json_t *fields);

/* For events that are numbered elsewhere: drops those that it has, unless `seq` is the next anyway. */
void events_skip_to(Events *events, uint64_t seq);

/* Borrowed. `seq` must lie in [first, next). */
json_t *events_get(const Events *events, uint64_t seq);
