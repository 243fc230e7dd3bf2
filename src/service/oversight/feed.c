#include "service/oversight/feed.h"

#include <inttypes.h>
#include <stdio.h>

#include "service/oversight/state.h"

#define POLL_INTERVAL (200 * MSEC)
#define POLL_MEMORY                                                                         \
    (10 * SEC) /* after a longer pause, it is cheaper to wake every reader than to catch up \
                */

/* The count of a cursor that lies after the whole of its entry. */
#define WHOLE_ENTRY ((uint64_t)INT64_MAX)

FeedCursorText feed_cursor_format(FeedCursor cursor) {
    FeedCursorText ret;
    if (cursor.count == WHOLE_ENTRY)
        cursor = (FeedCursor){cursor.position + 1};
    snprintf(ret.text, sizeof(ret.text), "%" PRIu64 "-%" PRIu64, cursor.position, cursor.count);
    return ret;
}

int feed_cursor_parse(Str text, FeedCursor *ret, Error *err) {
    FeedCursor cursor = {};
    Str position, count;
    bool is_start = text.len == 0 || str_equal(text, STR("0"));
    if (!is_start && (!str_cut(text, '-', &position, &count) ||
                      str_to_u64(position, INT64_MAX - 1, &cursor.position) < 0 ||
                      str_to_u64(count, INT64_MAX - 1, &cursor.count) < 0))
        return fail(err, -EINVAL,
                    "\"%.*s\" is not a cursor; give the \"cursor\" of the last record that you have",
                    STR_ARG(text));
    *ret = cursor;
    return 0;
}

int feed_cursor_at_end(Service *service, const char *tenant, FeedCursor *ret, Error *err) {
    uint64_t position;
    TRY(backend_find_feed_end(service, tenant, &position, err));
    *ret = (FeedCursor){position, WHOLE_ENTRY};
    return 0;
}

void feed_reader_close(FeedReader *reader) {
    json_decref(TAKE(reader->entries));
    json_decref(TAKE(reader->chunk));
}

static void finish_entry(FeedReader *reader) {
    reader->cursor = (FeedCursor){json_u64(reader->entry, "position"), WHOLE_ENTRY};
    reader->entry = NULL;
}

/* Returns 0 at the end of the feed. */
static int begin_entry(FeedReader *reader, Error *err) {
    if (reader->next_entry == json_array_size(reader->entries)) {
        FeedRange range = reader->range;
        range.position = reader->cursor.position + (reader->cursor.count == WHOLE_ENTRY);
        json_decref(TAKE(reader->entries));
        reader->next_entry = 0;
        TRY(backend_list_feed(reader->service, &range, &reader->entries, err));
        if (json_array_size(reader->entries) == 0)
            return 0;
    }
    const json_t *entry = reader->entry = json_array_get(reader->entries, reader->next_entry++);
    reader->head = (AuditHead){json_u64(entry, "count"), json_u64(entry, "length")};
    STR_COPY(reader->head.hash.hex, str_from(json_text(entry, "hash")));
    if (reader->cursor.position != json_u64(entry, "position"))
        reader->cursor = (FeedCursor){json_u64(entry, "position")};
    if (reader->wants_entry && !reader->wants_entry(reader->context, entry))
        finish_entry(reader);
    return 1;
}

/* A log that has been deleted, or cut short, ends its entry early. */
static int read_chunk(FeedReader *reader, Error *err) {
    json_t *record = json_object_get(reader->entry, "record");
    json_decref(TAKE(reader->chunk));
    reader->next_record = 0;
    if (reader->head.count < json_u64(reader->entry, "end") && record)
        reader->chunk =
            json_pack("{s[I], sO}", "lengths", (json_int_t)json_string_length(record), "records", record);
    else if (reader->head.count < json_u64(reader->entry, "end") && json_object_get(reader->entry, "sandbox"))
        TRY(backend_read_entry(reader->service, reader->entry, &reader->head, &reader->chunk, err));
    reader->rest = json_str(json_object_get(reader->chunk, "records"));
    if (json_array_size(json_object_get(reader->chunk, "lengths")) == 0)
        finish_entry(reader);
    return 0;
}

static bool has_keyword(const FeedReader *reader, Str text) {
    for (const char *const *word = reader->keywords; word && *word; word++)
        if (memmem(text.ptr, text.len, *word, strlen(*word)))
            return true;
    return !reader->keywords || json_object_get(reader->entry, "record");
}

/* A gateway could write any member, so those that say whose record it is are set last. */
static int take_record(FeedReader *reader, json_t **ret, Error *err) {
    const json_t *length = json_array_get(json_object_get(reader->chunk, "lengths"), reader->next_record++);
    Str text = str_head(reader->rest, (size_t)json_integer_value(length));
    reader->rest = str_skip(reader->rest, text.len);
    audit_head_advance(&reader->head, text);
    if (reader->head.count <= reader->cursor.count)
        return 0;
    reader->cursor.count = reader->head.count;
    if (!has_keyword(reader, text) || audit_record_decode(text, &reader->head, ret, err) <= 0)
        return 0;
    json_object_set(*ret, "tenant", json_object_get(reader->entry, "tenant"));
    if (!json_object_get(reader->entry, "record")) {
        json_object_set(*ret, "sandbox", json_object_get(reader->entry, "sandbox"));
        json_object_set(*ret, "name", json_object_get(reader->entry, "name") ?: json_null());
    }
    json_object_set_new(*ret, "cursor", json_string(feed_cursor_format(reader->cursor).text));
    return 1;
}

int feed_reader_next(FeedReader *reader, json_t **ret, Error *err) {
    for (;;) {
        TRY(fiber_maybe_yield());
        if (!reader->entry) {
            if (!TRY(begin_entry(reader, err)))
                return 0;
        } else if (reader->next_record == json_array_size(json_object_get(reader->chunk, "lengths"))) {
            TRY(read_chunk(reader, err));
        } else if (take_record(reader, ret, err)) {
            return 1;
        }
    }
}

usec_t feed_reader_time(const FeedReader *reader) {
    return json_u64(reader->entry, "time");
}

/* One query serves all the readers that wait, however many there are. */
static int poll_growth(Service *service, Error *err) {
    __auto_type growth = &oversight_of(service)->growth;
    json_auto_t *rows = NULL;
    TRY(lock_acquire(&growth->polling, NEVER));
    _locked_ Lock *held = &growth->polling;
    usec_t now = clock_now();
    if (growth->latest && now - growth->polled < POLL_INTERVAL)
        return 0;
    if (!growth->latest || now - growth->polled > POLL_MEMORY) {
        TRY(backend_find_feed_end(service, NULL, &growth->end, err));
        growth->floor = growth->end;
        json_decref(growth->latest);
        growth->latest = json_object();
    } else {
        TRY(backend_list_feed_growth(service, growth->end, &rows, err));
    }
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        json_object_set(growth->latest, json_text(row, "tenant"), json_object_get(row, "position"));
        growth->end = MAX(growth->end, json_u64(row, "position"));
    }
    growth->polled = now;
    return 0;
}

int feed_reader_wait(FeedReader *reader, Error *err) {
    __auto_type growth = &oversight_of(reader->service)->growth;
    for (;;) {
        TRY(fiber_sleep(POLL_INTERVAL));
        TRY(poll_growth(reader->service, err));
        uint64_t latest = reader->range.tenant
                              ? MAX(growth->floor, json_u64(growth->latest, reader->range.tenant))
                              : growth->end;
        if (latest > reader->known_growth) {
            reader->known_growth = latest;
            return 0;
        }
    }
}
