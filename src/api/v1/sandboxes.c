#include "api/creation.h"
#include "api/pagination.h"
#include "api/port_access.h"
#include "api/v1/v1.h"
#include "http/url.h"
#include "sandbox/usage.h"

static int hand_over(Request *request, Sandbox *sandbox, json_t *warnings, Error *err) {
    if (sandbox->spec.leased)
        TRY(request_lease(request, sandbox, err));
    if (query_flag(request, "follow"))
        TRY(respond_line(request, sandbox_describe(sandbox)));
    TRY(sandbox_await_start(sandbox, err));
    json_t *description = sandbox_describe(sandbox);
    json_object_set(description, "warnings", warnings);
    return request->streaming ? respond_line(request, description) : respond(request, 201, description);
}

int v1_create_sandbox(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    json_auto_t *warnings = json_array();
    TRY(creation_begin(request, request->json, NULL, warnings, &sandbox, err));
    return creation_end(sandbox, hand_over(request, sandbox, warnings, err));
}

/* `label` is KEY or KEY=VALUE. */
static bool has_label(const Sandbox *sandbox, Str label) {
    Str name, wanted;
    bool has_value = str_cut(label, '=', &name, &wanted);
    const char *value = json_string_value(json_object_getn(sandbox->spec.labels, name.ptr, name.len));
    return value && (!has_value || str_equal(str_from(value), wanted));
}

/* Each as a blob, since a query may hold any byte. */
static void list_labels(const Request *request, Buf *labels) {
    _buf_ Buf label = {};
    for (Str query = url_query(request->head.target); url_query_next(&query, STR("label"), &label);
         buf_clear(&label))
        buf_put_blob(labels, buf_str(&label));
}

static bool is_listed(const Request *request, const Buf *labels, const Sandbox *sandbox) {
    for (Reader reader = {buf_str(labels)}; reader.rest.len > 0;)
        if (!has_label(sandbox, read_blob(&reader)))
            return false;
    return caller_sees_of_tenant(&request->caller, sandbox->spec.tenant, sandbox->spec.json);
}

/* All of them at once, at a small part of the cost of their JSON. No cell can hold a tab or a line's end. */
static int respond_table(Request *request, const Buf *labels) {
    _buf_ Buf table = {};
    buf_append(&table, STR("id\tname\tstate\ttemplate\tvmm\tcreated\n"));
    const Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &request->node->sandboxes, link) {
        if (!is_listed(request, labels, sandbox))
            continue;
        const SandboxSpec *spec = &sandbox->spec;
        const char *cells[] = {sandbox_id(sandbox), spec->name ?: "-",  sandbox_state_name(sandbox->state),
                               spec->template,      spec->driver->name, spec->created};
        FOR_EACH(cell, cells) {
            buf_append(&table, str_from(*cell));
            buf_append(&table, cell + 1 < cells + COUNT(cells) ? STR("\t") : STR("\n"));
        }
    }
    TRY(respond_begin(request, STR("text/tab-separated-values")));
    return respond_bytes(request, buf_str(&table));
}

static void describe_with_usage(void *list, const Sandbox *sandbox, json_t *usage) {
    json_t *description = sandbox_describe(sandbox);
    json_object_set(description, "usage", usage);
    json_array_append_new(list, description);
}

static bool lies_beyond(const Sandbox *sandbox, Buf *cursor) {
    char own[sizeof(Timestamp) + MACHINE_ID_LENGTH + 1];
    snprintf(own, sizeof(own), "%s,%s", sandbox->spec.created, sandbox_id(sandbox));
    return strcmp(own, buf_cstr(cursor)) > 0;
}

/* The fleet is in the order of the pages, so only this page is described, and one more to show that it goes
 * on. */
int v1_list_sandboxes(Request *request, Error *err) {
    _buf_ Buf labels = {}, after = {};
    list_labels(request, &labels);
    if (query_flag(request, "table"))
        return respond_table(request, &labels);

    uint64_t limit;
    TRY(page_from_query(request, &after, &limit, err));
    Sandbox *sandbox = TAILQ_FIRST(&request->node->sandboxes);
    while (sandbox && !lies_beyond(sandbox, &after))
        sandbox = TAILQ_NEXT(sandbox, link);

    json_auto_t *list = json_array();
    _usage_survey_ UsageSurvey survey = {};
    bool with_usage = query_flag(request, "usage");
    for (; sandbox && json_array_size(list) + survey.count <= limit; sandbox = TAILQ_NEXT(sandbox, link)) {
        if (!is_listed(request, &labels, sandbox))
            continue;
        if (with_usage)
            usage_survey_add(&survey, sandbox);
        else
            json_array_append_new(list, sandbox_describe(sandbox));
    }
    TRY(usage_survey_run(&survey, describe_with_usage, list));
    return respond_page(request, "sandboxes", TAKE(list), "created", "id", err);
}

int v1_get_sandbox(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    _usage_survey_ UsageSurvey survey = {};
    json_auto_t *list = json_array();
    TRY(request_sandbox(request, &sandbox, err));
    usage_survey_add(&survey, sandbox);
    TRY(usage_survey_run(&survey, describe_with_usage, list));
    return respond(request, 200, json_incref(json_array_get(list, 0)));
}

int v1_extend_sandbox(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    usec_t more = 0;
    TRY(json_extract(request->json, err, "{so !}", "by", &(json_t *){NULL}));
    TRY(lifetime_from_request(request->json, "by", MAX_TTL, &more, err));
    TRY(request_started_sandbox(request, &sandbox, err));
    TRY(sandbox_extend(sandbox, more, err));
    return respond(request, 200, sandbox_describe(sandbox));
}

int v1_remove_sandbox(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(request_sandbox(request, &sandbox, err));
    return sandbox_remove(sandbox, err);
}

int v1_lease_sandbox(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(request_sandbox(request, &sandbox, err));
    return request_lease(request, sandbox, err);
}

int v1_describe_port(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    uint16_t port;
    json_t *access;
    TRY(port_parse(str_from(request->parameters.items[1]), &port, err));
    TRY(request_started_sandbox(request, &sandbox, err));
    TRY(port_describe(request, sandbox, port, &access, err));
    return respond(request, 200, access);
}

int v1_tunnel(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    uint16_t port;
    TRY(port_parse(str_from(request->parameters.items[1]), &port, err));
    TRY(request_running_sandbox(request, &sandbox, err));
    return port_tunnel(request, sandbox, port, err);
}
