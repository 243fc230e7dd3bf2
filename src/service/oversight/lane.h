/* A subscription that is running, and its lanes.
 *
 * Each lane has a fiber and a cursor of its own, so that a backlog in one does not hold up another. A cursor
 * is stored after what lies before it has been sent. So nothing is missed, and after a crash something may be
 * sent twice. */
#pragma once

#include "service/oversight/feed.h"

/* Owns a subscription that covers every tenant. No tenant can have this name. */
#define ALL_TENANTS "@all"

typedef struct Subscriber {
    Service *service;
    json_t *row;
    json_t *progress; /* for each lane: {"cursor", and perhaps "delivered", "error" and "dropped"} */
    usec_t saved;
    bool is_claimed;
    FiberGroup running;
    LIST_ENTRY(Subscriber) link;
} Subscriber;

typedef struct {
    Subscriber *subscriber;
    json_t *progress; /* borrowed from it */
    FeedReader feed;
    unsigned failures; /* in a row */
} Lane;

/* Its feed is that of the subscription's tenant, from the stored cursor on. */
Lane lane_open(Subscriber *subscriber, const char *name);
void lane_close(Lane *lane);
#define _lane_ _cleanup_(lane_close)

/* These yield, and fail only once the lane is to end. */

/* As feed_reader_next(), but it outlasts an outage of the database. */
int lane_next(Lane *lane, json_t **ret);

/* For a lane that has dealt with all that it has read. Returns when there may be more. */
int lane_wait(Lane *lane);

/* All that the lane has read has been sent, or with `dropped` given up. */
int lane_note_done(Lane *lane, uint64_t dropped, const char *why);

/* Stores the reason, and waits before the next attempt: longer after each failure, and at least `at_least`.
 */
int lane_note_failure(Lane *lane, const char *why, usec_t at_least);
