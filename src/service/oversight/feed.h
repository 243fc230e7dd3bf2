/* The feed: the records of every audit log and admin log, in one order that never changes. */
#pragma once

#include "service/oversight/backend.h"

/* A place in the feed: after the record of that entry at which its log has `count` records. Zero is the
 * start. */
typedef struct {
    uint64_t position, count;
} FeedCursor;

typedef struct {
    char text[48];
} FeedCursorText;

FeedCursorText feed_cursor_format(FeedCursor cursor);
int feed_cursor_parse(Str text, FeedCursor *ret, Error *err);

/* After all that is in the feed now. `tenant` is as for backend_find_feed_end(). Yields. */
int feed_cursor_at_end(Service *service, const char *tenant, FeedCursor *ret, Error *err);

/* Set the first five members, and leave the rest as zeroes. */
typedef struct {
    Service *service;
    FeedRange range; /* its `position` is not used */
    FeedCursor cursor;

    /* Either may be NULL. Most records are of no interest to most readers, and these spare parsing them. */
    bool (*wants_entry)(void *context, const json_t *entry);
    const char *const *keywords; /* a record must contain one of them */
    void *context;

    json_t *entries, *entry, *chunk;
    size_t next_entry, next_record;
    Str rest;
    AuditHead head;
    uint64_t known_growth;
} FeedReader;

void feed_reader_close(FeedReader *reader);
#define _feed_reader_ _cleanup_(feed_reader_close)

/* Returns 1 with a record, which has "tenant" and "cursor", and "sandbox" and "name" unless it is an admin's.
 * It returns 0 at the present end. After a failure it can be called again. Yields. */
int feed_reader_next(FeedReader *reader, json_t **ret, Error *err);

/* When that record was sealed. */
usec_t feed_reader_time(const FeedReader *reader);

/* Returns when there may be more. Yields. */
int feed_reader_wait(FeedReader *reader, Error *err);
