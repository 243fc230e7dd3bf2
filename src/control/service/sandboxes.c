/* The calls of service/sandboxes.h, but for creating and for leases. */
#include "service/sandboxes.h"

#include "control/control.h"
#include "control/sandbox_call.h"
#include "control/secrets.h"
#include "control/usage.h"
#include "node/registry.h"

enum {
    PAGE_SIZE = 500
};

int service_get_sandbox(const Caller *caller, const char *id, FindMode mode, SandboxInfo *ret, Error *err) {
    json_auto_t *row = NULL;
    TRY(row_find(caller, MAY_READ, id, &row, err));
    bool waits = mode == FIND_STARTED || (mode == FIND_PRESENT && !json_flag(row, "is_removing"));
    int r = waits ? sandbox_await_started(caller, &row, err) : 0;
    if (mode == FIND_PRESENT && (json_flag(row, "is_removing") || r == ERR_NOT_RUNNING))
        return node_no_such_sandbox(id, err);
    TRY(r);
    *ret = row_info(row);
    return 0;
}

static json_t *describe(const json_t *row) {
    json_t *description = row_describe(row);
    FOR_EACH(key, ((const char *[]){"usage", "transfer"}))
        json_object_set(description, *key, json_object_get(row, *key));
    return description;
}

int service_describe_sandbox(const Caller *caller, const char *id, json_t **ret, Error *err) {
    json_t *row;
    TRY(row_find(caller, MAY_READ, id, &row, err));
    json_auto_t *rows = json_pack("[o]", row);
    TRY(usage_measure(caller->service, rows));
    *ret = describe(row);
    return 0;
}

#define PAGE(key)                                                                                       \
    "SELECT " ROW_COLUMNS ", created FROM located WHERE tenant = $1 AND " key " AND $3::jsonb IS NULL " \
    "AND (created, id) > ($4, $5) ORDER BY created, id LIMIT $6"

/* Each case is a statement of its own, so that its plan can use the right index. */
static int read_page(const Caller *caller, const json_t *labels, Str after, size_t count, json_t **rows,
                     Error *err) {
    bool has_key = caller->role == ROLE_AGENT, has_labels = json_array_size(labels) > 0;
    const char *sql = has_labels ? "SELECT " ROW_COLUMNS
                                   ", created FROM page_with_labels($1, $2, texts($3), $4, $5, $6)"
                      : has_key ? PAGE("key = $2 AND key <> ''")
                                : PAGE("$2::text IS NULL");
    Str created, id = STR("");
    str_cut(after, ',', &created, &id);
    return QUERY(caller->service, rows, err, sql, "[s, s?, O?, o, o, I]", caller->tenant,
                 has_key ? caller_key_id(caller) : NULL, has_labels ? labels : NULL, pg_bytes(created),
                 pg_bytes(id), as_integer(count));
}

/* `take` gets each page of rows, and may yield. */
static int select_pages(const Caller *caller, const SandboxQuery *query,
                        int (*take)(void *context, json_t *rows), void *context, Error *err) {
    _buf_ Buf after = {};
    TRY(caller_require(caller, MAY_READ, NULL, err));
    buf_append(&after, str_from(query->after));
    for (size_t left = query->limit ?: SIZE_MAX; left > 0; left -= MIN(left, PAGE_SIZE)) {
        json_auto_t *rows = NULL;
        TRY(read_page(caller, query->labels, buf_str(&after), MIN(left, PAGE_SIZE), &rows, err));
        TRY(take(context, rows));
        if (json_array_size(rows) < PAGE_SIZE)
            break;
        const json_t *last = json_array_get(rows, PAGE_SIZE - 1);
        buf_clear(&after);
        buf_printf(&after, "%s,%s", json_text(last, "created"), row_id(last));
    }
    return 0;
}

typedef struct {
    SandboxVisitor visit;
    void *context;
} Listing;

static int visit_page(void *argument, json_t *rows) {
    const Listing *listing = argument;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        _sandbox_info_ SandboxInfo info = row_info(json_array_get(rows, i));
        listing->visit(listing->context, &info);
    }
    return 0;
}

int service_list_sandboxes(const Caller *caller, const SandboxQuery *query, SandboxVisitor visit,
                           void *context, Error *err) {
    return select_pages(caller, query, visit_page, &(Listing){visit, context}, err);
}

typedef struct {
    Service *service;
    bool with_usage;
    json_t *list;
} Descriptions;

static int describe_page(void *argument, json_t *rows) {
    const Descriptions *descriptions = argument;
    TRY(descriptions->with_usage ? usage_measure(descriptions->service, rows) : 0);
    for (size_t i = 0; i < json_array_size(rows); i++)
        json_array_append_new(descriptions->list, describe(json_array_get(rows, i)));
    return 0;
}

int service_describe_sandboxes(const Caller *caller, const SandboxQuery *query, bool with_usage, json_t **ret,
                               Error *err) {
    json_auto_t *list = json_array();
    TRY(select_pages(caller, query, describe_page, &(Descriptions){caller->service, with_usage, list}, err));
    *ret = TAKE(list);
    return 0;
}

int service_remove_sandbox(const Caller *caller, const char *id, Error *err) {
    json_auto_t *row = NULL;
    TRY(row_find(caller, MAY_USE, id, &row, err));
    TRY(sandbox_remove_anywhere(caller, &row, NULL, err));
    if (json_array_size(json_object_get(json_object_get(row_view(row, "description"), "policy"), "secrets")) >
        0)
        secrets_release_unused(caller->service, caller->tenant, NULL);
    return 0;
}

int service_extend_sandbox(const Caller *caller, const char *id, usec_t more, json_t **description,
                           Error *err) {
    _node_call_ NodeCall call = {caller, "extend", json_pack("{sI}", "more", as_integer(more))};
    return sandbox_find_and_call(MAY_USE, id, &call, err) ?: node_call_describe(&call, description);
}

int service_set_expiry(const Caller *caller, const char *id, usec_t wall_time, Error *err) {
    _node_call_ NodeCall call = {caller, "set_expiry", json_pack("{sI}", "time", as_integer(wall_time))};
    return sandbox_find_and_call(MAY_USE, id, &call, err);
}

int service_annotate(const Caller *caller, const char *id, json_t *members, Error *err) {
    _node_call_ NodeCall call = {caller, "annotate", json_pack("{sO*}", "members", members)};
    return sandbox_find_and_call(MAY_USE, id, &call, err);
}
