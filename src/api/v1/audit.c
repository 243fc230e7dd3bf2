#include "api/v1/v1.h"
#include "base/alloc.h"
#include "base/units.h"
#include "http/url.h"
#include "store/audit_chain.h"
#include "store/audit_log.h"
#include "store/sandboxes.h"

enum {
    MAX_LAST = 10000
};

int v1_find_sandbox_row(const Request *request, json_t **row, Error *err) {
    const char *wanted = request->parameters.items[0];
    int r = store_find_sandbox(request->node->database, request->caller.tenant, wanted, row, err);
    return r == -ENOENT || (*row && !caller_sees(&request->caller, json_object_get(*row, "spec")))
               ? node_no_such_sandbox(wanted, err)
               : r;
}

typedef struct {
    Str query;
    uint64_t after, last;
    Timestamp since;
    HostPattern hosts;
} Filter;

static int parse_filter(const Request *request, Filter *filter, Error *err) {
    _buf_ Buf since = {}, host = {};
    usec_t ago;
    *filter = (Filter){.query = url_query(request->head.target)};
    TRY(query_number(request, "after", &filter->after, err));
    TRY(query_number(request, "last", &filter->last, err));
    if (filter->last > MAX_LAST)
        return fail(err, -EINVAL, "\"last\" is out of range; give up to %d", MAX_LAST);
    if (url_query_get(request->head.target, STR("host"), &host))
        TRY(pattern_parse(buf_str(&host), &filter->hosts, err));
    if (!url_query_get(request->head.target, STR("since"), &since))
        return 0;

    /* Times in UTC compare as text, however many of their digits are given. */
    Str text = buf_str(&since);
    str_strip_suffix(&text, STR("Z"));
    if (text.len >= strlen("2026-01-01") && text.ptr[4] == '-' && str_is_word(text, "-:.") &&
        STR_COPY(filter->since.text, text))
        return 0;
    if (parse_duration(buf_str(&since), &ago, NULL) < 0)
        return fail(err, -EINVAL, "\"%.*s\" is not a time; write it like 10m, or 2026-01-31T12:00:00Z",
                    STR_ARG(buf_str(&since)));
    filter->since = timestamp_of(clock_wall() - MIN(ago, clock_wall()));
    return 0;
}

/* A parameter that repeats offers a choice. */
static bool has_wanted(Str query, const json_t *record, const char *key) {
    _buf_ Buf wanted = {};
    bool is_asked = false;
    for (; url_query_next(&query, str_from(key), &wanted); buf_clear(&wanted)) {
        if (str_equal(buf_str(&wanted), str_from(json_text(record, key))))
            return true;
        is_asked = true;
    }
    return !is_asked;
}

static bool passes(const Filter *filter, const json_t *record) {
    Host host = {};
    STR_COPY(host.name, str_from(json_text(record, "host")));
    return (uint64_t)json_integer_value(json_object_get(record, "seq")) > filter->after &&
           strcmp(json_text(record, "time"), filter->since.text) >= 0 &&
           pattern_matches(&filter->hosts, &host) && has_wanted(filter->query, record, "kind") &&
           has_wanted(filter->query, record, "verdict");
}

/* Moves `after` on, so that only the last few of the records so far pass. */
static int skip_to_last(const char *id, Filter *filter, Error *err) {
    _audit_reader_ AuditReader reader;
    TRY(audit_reader_open(id, &reader, err));
    _free_ uint64_t *ring = xcalloc(filter->last, sizeof(uint64_t));
    size_t count = 0;
    for (json_t *record; TRY(audit_reader_next(&reader, &record, err)); json_decref(record)) {
        if (!passes(filter, record))
            continue;
        uint64_t *oldest = &ring[count++ % filter->last];
        filter->after = MAX(filter->after, *oldest);
        *oldest = (uint64_t)json_integer_value(json_object_get(record, "seq"));
    }
    return 0;
}

int v1_read_audit(Request *request, Error *err) {
    json_auto_t *row = NULL;
    Filter filter;
    TRY(parse_filter(request, &filter, err));
    TRY(v1_find_sandbox_row(request, &row, err));
    const char *id = json_text(row, "id");
    TRY(filter.last ? skip_to_last(id, &filter, err) : 0);
    _sandbox_ Sandbox *live =
        query_flag(request, "follow") ? node_find_by_id(request->node, str_from(id)) : NULL;
    _audit_reader_ AuditReader reader;
    TRY(audit_reader_open(id, &reader, err));
    TRY(respond_begin(request, STR(JSON_LINES)));
    for (;;) {
        /* Reading yields, so the log may grow, or get its last record, just as its end is reached. */
        uint64_t n_appends = request->node->audit_sealer.n_appends;
        bool is_complete = !live || live->is_unlisted;
        json_auto_t *record = NULL;
        if (TRY(audit_reader_next(&reader, &record, err)))
            TRY(passes(&filter, record) ? respond_line(request, TAKE(record)) : 0);
        else if (is_complete)
            return request->node->stopping ? -ECANCELED : 0;
        else if (n_appends == request->node->audit_sealer.n_appends && !live->is_unlisted)
            TRY(cond_wait(&live->audit_grew, NEVER));
    }
}

int v1_verify_audit(Request *request, Error *err) {
    json_auto_t *row = NULL;
    json_t *result;
    TRY(v1_find_sandbox_row(request, &row, err));
    audit_sealer_seal(request->node, request->caller.tenant, json_text(row, "id"), NULL);
    TRY(audit_chain_verify(request->node->database, json_text(row, "id"), &result, err));
    return respond(request, 200, result);
}
