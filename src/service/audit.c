#include "service/audit.h"

#include "base/alloc.h"
#include "service/backend.h"
#include "service/oversight/feed.h"

struct AuditStream {
    AuditQuery query;
    AuditLog *log; /* or NULL for the feed */

    Caller caller;
    FeedReader feed;
    uint64_t feed_end;
};

static bool is_among(const char *value, const json_t *accepted) {
    for (size_t i = 0; i < json_array_size(accepted); i++)
        if (str_equal(json_str(json_array_get(accepted, i)), str_from(value)))
            return true;
    return json_array_size(accepted) == 0;
}

static uint64_t seq_of(const json_t *record) {
    return (uint64_t)json_integer_value(json_object_get(record, "seq"));
}

static bool matches(const AuditQuery *query, const json_t *record) {
    Host host = {};
    STR_COPY(host.name, str_from(json_text(record, "host")));
    return seq_of(record) > query->after && strcmp(json_text(record, "time"), query->since.text) >= 0 &&
           pattern_matches(&query->hosts, &host) && is_among(json_text(record, "kind"), query->kinds) &&
           is_among(json_text(record, "verdict"), query->verdicts);
}

static AuditStart start_of(const AuditQuery *query, uint64_t tail) {
    return (AuditStart){query->after, timestamp_parse(query->since.text), tail};
}

/* Raises `after` so that only the last few records match. Returns 1 if `tail` records were too few to tell.
 */
static int search_tail(const Caller *caller, const char *id, uint64_t tail, AuditQuery *query, Error *err) {
    _cleanup_(backend_log_closep) AuditLog *log = NULL;
    int has_earlier = TRY(backend_open_log(caller, id, start_of(query, tail), false, &log, err));
    _free_ uint64_t *ring = xcalloc(query->last, sizeof(uint64_t));
    size_t count = 0;
    for (json_t *record; TRY(backend_log_next(log, &record, err)); json_decref(record)) {
        if (!matches(query, record))
            continue;
        uint64_t *oldest = &ring[count++ % query->last];
        query->after = MAX(query->after, *oldest);
        *oldest = seq_of(record);
    }
    return has_earlier && count <= query->last;
}

static int skip_to_last(const Caller *caller, const char *id, AuditQuery *query, Error *err) {
    for (uint64_t tail = query->last + 1; TRY(search_tail(caller, id, tail, query, err));)
        tail *= 8;
    return 0;
}

int service_open_audit(const Caller *caller, const char *id, const AuditQuery *query, AuditStream **ret,
                       Error *err) {
    _audit_stream_ AuditStream *stream = NEW(AuditStream);
    stream->query = *query;
    json_incref(query->kinds);
    json_incref(query->verdicts);
    TRY(query->last ? skip_to_last(caller, id, &stream->query, err) : 0);
    TRY(backend_open_log(caller, id, start_of(&stream->query, 0), query->follows, &stream->log, err));
    *ret = TAKE(stream);
    return 0;
}

static bool is_wanted(void *context, const json_t *entry) {
    const AuditStream *stream = context;
    return stream->feed.range.only_admin ||
           (json_object_get(entry, "sandbox") &&
            caller_monitors(&stream->caller, json_text(entry, "tenant"), json_text(entry, "key")));
}

int service_open_feed(const Caller *caller, Str cursor, bool only_admin, const AuditQuery *query,
                      AuditStream **ret, Error *err) {
    FeedCursor start, end;
    TRY(caller_require(caller, only_admin ? MAY_MANAGE : MAY_READ, NULL, err));
    TRY(feed_cursor_parse(cursor, &start, err));
    TRY(feed_cursor_at_end(caller->service, only_admin ? NULL : caller->tenant, &end, err));
    AuditStream *stream = *ret = NEW(AuditStream);
    *stream = (AuditStream){*query, .caller = caller_copy(caller),
                            .feed_end = query->follows ? UINT64_MAX : end.position};
    json_incref(query->kinds);
    json_incref(query->verdicts);
    const FeedRange range = {caller->sees_all_tenants ? NULL : stream->caller.tenant,
                             .since = timestamp_parse(query->since.text), .only_admin = only_admin};
    stream->feed = (FeedReader){caller->service, range, start, is_wanted, .context = stream};
    return 0;
}

/* A stream that does not follow ends where the feed did when it was opened, however fast that grows. */
static int next_of_feed(AuditStream *stream, json_t **record, Error *err) {
    json_auto_t *next = NULL;
    while (!TRY(feed_reader_next(&stream->feed, &next, err))) {
        if (!stream->query.follows)
            return 0;
        TRY(feed_reader_wait(&stream->feed, err));
    }
    if (stream->feed.cursor.position > stream->feed_end)
        return 0;
    *record = TAKE(next);
    return 1;
}

int audit_stream_next(AuditStream *stream, json_t **record, Error *err) {
    for (json_t *next;
         TRY(stream->log ? backend_log_next(stream->log, &next, err) : next_of_feed(stream, &next, err));
         json_decref(next)) {
        if (matches(&stream->query, next)) {
            *record = next;
            return 1;
        }
    }
    return 0;
}

void audit_stream_close(AuditStream *stream) {
    if (!stream)
        return;
    backend_log_close(stream->log);
    feed_reader_close(&stream->feed);
    caller_free(&stream->caller);
    json_decref(stream->query.kinds);
    json_decref(stream->query.verdicts);
    free(stream);
}
