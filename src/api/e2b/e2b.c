#include "api/e2b/e2b.h"

#include "api/pagination.h"
#include "api/server_url.h"
#include "async/socket.h"
#include "base/alloc.h"
#include "http/url.h"
#include "protocol/startup.h"

json_t *e2b_error_shape(unsigned *status, int result, const char *message) {
    return json_pack("{si, ss}", "code", (int)*status, "message", message);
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

int e2b_take_timeout(const Request *request, usec_t *ret, Error *err) {
    const json_t *value = json_object_get(request->json, "timeout");
    if (value &&
        (!json_is_number(value) || json_number_value(value) < 0 || json_number_value(value) * SEC > MAX_TTL))
        return fail(err, -EINVAL, "the timeout is out of range; give seconds, up to ten years");
    if (value)
        *ret = (usec_t)(json_number_value(value) * SEC);
    return 0;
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
    return json_sprintf("%s:%u", server_port_domain(request->client->server), tcp_local_port(STARTUP_FD_TCP));
}

json_t *e2b_setting(const Sandbox *sandbox, const char *key) {
    return json_object_get(json_object_get(sandbox->spec.json, "e2b"), key);
}

int e2b_store_setting(Sandbox *sandbox, const char *key, json_t *value, Error *err) {
    json_t *spec = sandbox->spec.json;
    json_object_update_missing_new(spec, json_pack("{s{}}", "e2b"));
    json_object_set_new(json_object_get(spec, "e2b"), key, value);
    return sandbox_store_spec(sandbox, err);
}

bool e2b_made(const Sandbox *sandbox) {
    return e2b_setting(sandbox, "autoResume");
}

bool e2b_is_paused(const Sandbox *sandbox) {
    return sandbox->state != SANDBOX_RUNNING || sandbox->is_stopping_guest;
}

int e2b_find_sandbox(const Request *request, Sandbox **ret, Error *err) {
    TRY(request_sandbox(request, ret, err));
    int r = (*ret)->remove_requested ? 0 : sandbox_await_start(*ret, err);
    return (*ret)->remove_requested ? node_no_such_sandbox(request->parameters.items[0], err) : r;
}
