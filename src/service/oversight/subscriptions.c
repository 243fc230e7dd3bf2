#include "service/oversight/subscriptions.h"

#include "base/alloc.h"
#include "service/oversight/otlp.h"
#include "service/oversight/state.h"
#include "service/oversight/webhook_delivery.h"

#define RETRY_TIME (2 * SEC)

static void run_subscriber(void *argument) {
    Subscriber *subscriber = argument;
    if (streq(json_text(subscriber->row, "tenant"), ALL_TENANTS))
        otlp_export(subscriber);
    else
        webhook_deliver_all(subscriber);
}

static void subscriber_free(Subscriber *subscriber) {
    LIST_REMOVE(subscriber, link);
    fiber_group_stop(&subscriber->running);
    json_decref(subscriber->row);
    json_decref(subscriber->progress);
    free(subscriber);
}

static void subscriber_start(Service *service, json_t *row) {
    Subscriber *subscriber = NEW(Subscriber);
    *subscriber =
        (Subscriber){service, json_incref(row),
                     json_deep_copy(json_object_get(row, "progress")) ?: json_object(), .is_claimed = true};
    LIST_INSERT_HEAD(&oversight_of(service)->subscribers, subscriber, link);
    fiber_spawn(&subscriber->running, run_subscriber, subscriber);
}

/* One that has ended by itself is started afresh, from what is stored. */
static void run_exactly(Service *service, const json_t *rows) {
    json_auto_t *wanted = json_object();
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_object_set(wanted, json_text(json_array_get(rows, i), "id"), json_array_get(rows, i));
    for (Subscriber *each = LIST_FIRST(&oversight_of(service)->subscribers), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        if (!each->is_claimed || json_object_del(wanted, json_text(each->row, "id")) < 0)
            subscriber_free(each);
    }
    const char *id;
    json_t *row;
    json_object_foreach(wanted, id, row)
        subscriber_start(service, row);
}

/* It is kept if the collector is taken out of config.yaml, so that one replica's settings cannot discard the
 * others' cursor. */
static int subscribe_collector(Service *service, Error *err) {
    json_auto_t *settings = json_object();
    if (service_config(service)->otlp.endpoint)
        TRY(subscriptions_add(service, ALL_TENANTS, "otlp", settings, 1, err));
    return 0;
}

static void supervise(void *service) {
    Oversight *oversight = oversight_of(service);
    bool is_prepared = false;
    for (int r = 0; r != -ECANCELED;) {
        json_auto_t *rows = NULL;
        usec_t deadline;
        is_prepared = is_prepared || subscribe_collector(service, NULL) == 0;
        oversight->subscriptions_have_changed = false;
        if (is_prepared && backend_claim_subscriptions(service, &rows, &deadline, NULL) == 0)
            run_exactly(service, rows);
        else
            deadline = after(RETRY_TIME);
        r = cond_wait(&oversight->changed, oversight->subscriptions_have_changed ? 0 : deadline);
    }
    run_exactly(service, NULL);
}

/* The first attempt comes before any request, so that the collector misses none of their records. */
void subscriptions_start(Service *service) {
    subscribe_collector(service, NULL);
    fiber_spawn(&oversight_of(service)->tasks, supervise, service);
}

static int note_change(Service *service, int result) {
    oversight_of(service)->subscriptions_have_changed |= result > 0;
    cond_broadcast(&oversight_of(service)->changed);
    return result;
}

int subscriptions_add(Service *service, const char *tenant, const char *name, json_t *settings, unsigned most,
                      Error *err) {
    FeedCursor end;
    TRY(feed_cursor_at_end(service, tenant, &end, err));
    json_auto_t *row =
        json_pack("{ss, ss, ss, sO, s{ss}}", "id", random_hex(8).text, "tenant", tenant, "name", name,
                  "settings", settings, "progress", "start", feed_cursor_format(end).text);
    return note_change(service, backend_add_subscription(service, row, most, err));
}

int subscriptions_remove(Service *service, const char *tenant, const char *name, Error *err) {
    return note_change(service, backend_remove_subscription(service, tenant, name, err));
}
