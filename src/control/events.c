#include "control/events.h"

#include "control/control.h"
#include "service/backend.h"

#define PUBLISH_INTERVAL (1 * SEC) /* for those of a replica that has died */
#define PUBLISH_PAUSE (20 * MSEC)  /* so that a busy replica numbers many at a time */
#define RETRY_TIME (250 * MSEC)
#define LISTEN_TIMEOUT (10 * SEC)

Events *backend_events(Service *service) {
    return &service->events;
}

static void take_event(Service *service, uint64_t seq, json_t *event) {
    if (streq(json_text(event, "internal"), "key_ended") && service->key_ended)
        service->key_ended(service->key_ended_context, json_text(event, "id"));
    FOR_EACH(key, ((const char *[]){"reason", "key"}))
        if (!*json_text(event, *key))
            json_object_del(event, *key);
    events_skip_to(&service->events, seq);
    events_add(&service->events, json_incref(event));
}

int events_load(Service *service, Error *err) {
    json_auto_t *rows = NULL;
    TRY(QUERY(
        service, &rows, err,
        "SELECT * FROM (SELECT * FROM events WHERE seq >= $1 ORDER BY seq DESC LIMIT $2) latest ORDER BY seq",
        "[I, i]", as_integer(service->events.next), EVENTS_KEPT));
    for (size_t i = 0; i < json_array_size(rows); i++)
        take_event(service, json_u64(json_array_get(rows, i), "seq"),
                   json_object_get(json_array_get(rows, i), "body"));
    return 0;
}

static int listen_until_cut(Service *service) {
    _pg_session_ PgSession *session = NULL;
    TRY(pg_session_open(service->database, &session, NULL));
    TRY(pg_session_run(session, "LISTEN airlock_events", LISTEN_TIMEOUT, NULL));
    for (;;) {
        TRY(events_load(service, NULL));
        int r = pg_session_await_notification(session, after(PUBLISH_INTERVAL), NULL);
        TRY(r == -ETIMEDOUT ? 0 : r);
    }
}

static void keep_listening(void *service) {
    while (listen_until_cut(service) != -ECANCELED && fiber_sleep(RETRY_TIME) == 0) {
    }
}

static void keep_publishing(void *argument) {
    Service *service = argument;
    while (service->has_new_events ||
           cond_wait(&service->new_events, after(PUBLISH_INTERVAL)) != -ECANCELED) {
        service->has_new_events = false;
        QUERY(service, NULL, NULL, "SELECT publish_events($1) WHERE EXISTS (SELECT FROM new_events)", "[i]",
              EVENTS_KEPT);
        if (fiber_sleep(PUBLISH_PAUSE) < 0)
            return;
    }
}

void events_start(Service *service) {
    fiber_spawn(&service->tasks, keep_listening, service);
    fiber_spawn(&service->tasks, keep_publishing, service);
}

void events_publish_soon(Service *service) {
    service->has_new_events = true;
    cond_broadcast(&service->new_events);
}

int events_await_sandbox(Service *service, const char *id, uint64_t *cursor, usec_t deadline) {
    Events *events = &service->events;
    for (;;) {
        while (*cursor + 1 >= events->next)
            TRY(cond_wait(&events->added, deadline));
        if (*cursor + 1 < events->first) {
            *cursor = events->first - 1;
            return 0;
        }
        if (streq(json_text(events_get(events, ++*cursor), "sandbox"), id))
            return 0;
    }
}
