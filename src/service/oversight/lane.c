#include "service/oversight/lane.h"

#include "base/log.h"

#define RETRY_TIME (2 * SEC)         /* for the database */
#define IDLE_SAVE_INTERVAL (5 * SEC) /* of a cursor that has only passed over records */
#define FIRST_BACKOFF (1 * SEC)
#define MAX_BACKOFF (5 * MINUTE)
#define MAX_RETRY_AFTER (1 * HOUR)

Lane lane_open(Subscriber *subscriber, const char *name) {
    const char *tenant = json_text(subscriber->row, "tenant");
    json_object_update_missing_new(
        subscriber->progress, json_pack("{s{ss}}", name, "cursor", json_text(subscriber->progress, "start")));
    Lane lane = {subscriber,
                 json_object_get(subscriber->progress, name),
                 {subscriber->service, {streq(tenant, ALL_TENANTS) ? NULL : tenant}}};
    feed_cursor_parse(str_from(json_text(lane.progress, "cursor")), &lane.feed.cursor, NULL);
    return lane;
}

void lane_close(Lane *lane) {
    feed_reader_close(&lane->feed);
}

/* Nothing more is sent while this fails, since another replica may be about to take over. */
static int save(Subscriber *subscriber) {
    for (;;) {
        json_auto_t *copy = json_deep_copy(subscriber->progress); /* as the other lanes go on meanwhile */
        int r = backend_save_progress(subscriber->service, json_text(subscriber->row, "id"), copy, NULL);
        subscriber->saved = clock_now();
        subscriber->is_claimed &= r != 0;
        if (r >= 0)
            return subscriber->is_claimed ? 0 : -ECANCELED;
        TRY(fiber_sleep(RETRY_TIME));
    }
}

static bool move_cursor(Lane *lane) {
    const FeedCursorText cursor = feed_cursor_format(lane->feed.cursor);
    bool has_moved = !streq(cursor.text, json_text(lane->progress, "cursor"));
    json_object_set_new(lane->progress, "cursor", json_string(cursor.text));
    return has_moved;
}

int lane_next(Lane *lane, json_t **ret) {
    int r;
    while ((r = feed_reader_next(&lane->feed, ret, NULL)) < 0)
        TRY(fiber_sleep(RETRY_TIME));
    return r;
}

int lane_wait(Lane *lane) {
    if (move_cursor(lane) && clock_now() - lane->subscriber->saved > IDLE_SAVE_INTERVAL)
        TRY(save(lane->subscriber));
    while (feed_reader_wait(&lane->feed, NULL) < 0)
        TRY(fiber_sleep(RETRY_TIME));
    return 0;
}

static void note_error(Lane *lane, const char *why) {
    if (!streq(why, json_text(lane->progress, "error")))
        log_record("delivery",
                   json_pack("{sO, sO, ss}", "tenant", json_object_get(lane->subscriber->row, "tenant"), "to",
                             json_object_get(lane->subscriber->row, "name"), "error", why));
    json_object_set_new(lane->progress, "error", json_string(why));
}

int lane_note_done(Lane *lane, uint64_t dropped, const char *why) {
    move_cursor(lane);
    if (dropped > 0) {
        note_error(lane, why);
        json_object_set_new(
            lane->progress, "dropped",
            json_integer((json_int_t)json_u64(lane->progress, "dropped") + (json_int_t)dropped));
    } else {
        lane->failures = 0;
        json_object_del(lane->progress, "error");
        json_object_set_new(lane->progress, "delivered", json_string(timestamp_now().text));
    }
    return save(lane->subscriber);
}

/* The jitter keeps many senders from returning to one receiver together. */
int lane_note_failure(Lane *lane, const char *why, usec_t at_least) {
    usec_t backoff = MIN(FIRST_BACKOFF << MIN(lane->failures, 16), MAX_BACKOFF);
    lane->failures++;
    TRY(fiber_sleep(0));
    note_error(lane, why);
    TRY(save(lane->subscriber));
    TRY(fiber_sleep(MAX(backoff - random_u64() % (backoff / 4), MIN(at_least, MAX_RETRY_AFTER))));
    return save(lane->subscriber); /* which ends the lane if the subscription has been removed meanwhile */
}
