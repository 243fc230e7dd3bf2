#include "node/events.h"

void events_init(Events *events) {
    events->first = events->next = clock_wall();
}

void events_free(Events *events) {
    FOR_EACH(event, events->ring)
        json_decref(TAKE(*event));
}

void events_add(Events *events, json_t *fields) {
    json_t **slot = &events->ring[events->next % EVENTS_KEPT];
    events->first += *slot != NULL;
    json_decref(*slot);
    *slot = json_pack("{sI, ss}", "seq", (json_int_t)events->next++, "time", timestamp_now().text);
    json_object_update_new(*slot, fields);
    cond_broadcast(&events->added);
}

json_t *events_get(const Events *events, uint64_t seq) {
    return events->ring[seq % EVENTS_KEPT];
}

void events_skip_to(Events *events, uint64_t seq) {
    if (seq == events->next)
        return;
    events_free(events);
    events->first = events->next = seq;
}
