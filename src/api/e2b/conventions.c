#include "api/e2b/conventions.h"

#include "api/pagination.h"
#include "base/alloc.h"
#include "http/url.h"

json_t *e2b_error_shape(unsigned *status, int result, const char *message) {
    return json_pack("{si, ss}", "code", (int)*status, "message", message);
}

/* Clients look for the words "port is not open". */
json_t *e2b_traffic_error_shape(unsigned *status, int result, const char *message) {
    if (result == ERR_NOT_RUNNING)
        *status = 502;
    if (result == ERR_UNKNOWN_USER)
        *status = 401;
    return e2b_error_shape(status, result,
                           result == ERR_PORT_CLOSED
                               ? "The sandbox is running but port is not open; start a server on it"
                               : message);
}

int e2b_advise(int result, const char *cure, Error *err) {
    if (result != -EACCES)
        return result;
    Error cause = *err;
    char *end = strrchr(cause.message, ';');
    if (end)
        *end = '\0';
    return fail(err, result, "%.500s; %s", cause.message, cure);
}

static bool asks_for_something(const json_t *value) {
    if (json_is_array(value) || json_is_object(value))
        return json_array_size(value) + json_object_size(value) > 0;
    return !json_is_false(value);
}

int e2b_check_fields(json_t *object, const char *const *known, Error *err) {
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(object, next, key, value) {
        const char *const *name = known;
        while (*name && !streq(*name, key))
            name++;
        if (json_is_null(value))
            json_object_del(object, key);
        else if (!*name && asks_for_something(value))
            return fail(err, -EOPNOTSUPP, "Airlock does not support \"%.100s\"; leave it out", key);
    }
    return 0;
}

int e2b_check_metadata(json_t *metadata, size_t limit, Error *err) {
    const char *key;
    json_t *value;
    bool is_valid =
        !metadata || (json_is_object(metadata) && json_dumpb(metadata, NULL, 0, JSON_COMPACT) <= limit);
    json_object_foreach(metadata, key, value)
        is_valid &= json_is_string(value);
    return is_valid ? 0
                    : fail(err, -EINVAL,
                           "the metadata is malformed; give an object of strings, of up to %zu bytes", limit);
}

int e2b_respond_page(Request *request, json_t *items, const char *first, const char *second,
                     bool is_backwards, Error *err) {
    json_auto_t *all = items, *next = NULL;
    json_t *page;
    _buf_ Buf after = {};
    url_query_get(request->head.target, STR("nextToken"), &after);
    Paging paging = {first, second, buf_cstr(&after), PAGE_DEFAULT_LIMIT, is_backwards};
    TRY(query_number(request, "limit", &paging.limit, err));
    TRY(page_take(all, &paging, &page, &next, err));
    if (next)
        http_add_field(&request->extra, STR("X-Next-Token"), http_keep(&request->extra, json_str(next)));
    return respond(request, 200, page);
}

char *e2b_template_name(const char *theirs) {
    const char *slash = strchr(theirs, '/');
    Str name = str_from(slash ? slash + 1 : theirs);
    str_strip_suffix(&name, STR(":default"));
    return str_dup(name);
}

json_t *e2b_domain(const Request *request) {
    return json_sprintf("%s:%u", server_port_domain(request->client->server), server_tcp_port());
}
