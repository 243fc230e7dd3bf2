/* The calls of host.h that follow events. */
#include "service/backend.h"
#include "service/host.h"

uint64_t service_last_event(const Caller *caller) {
    return backend_events(caller->service)->next - 1;
}

int service_next_event(const Caller *caller, uint64_t *cursor, json_t **ret, Error *err) {
    TRY(caller_require(caller, MAY_READ, NULL, err));
    Events *events = backend_events(caller->service);
    for (;;) {
        while (*cursor + 1 >= events->next)
            TRY(cond_wait(&events->added, NEVER));
        if (*cursor + 1 < events->first) {
            *cursor = events->first - 1;
            *ret = json_pack("{sI, sb}", "seq", (json_int_t)*cursor, "gap", true);
            return 0;
        }
        json_t *event = events_get(events, ++*cursor);
        if (!json_object_get(event, "internal") &&
            caller_monitors(caller, json_text(event, "tenant"), json_text(event, "key"))) {
            *ret = json_incref(event);
            return 0;
        }
    }
}
