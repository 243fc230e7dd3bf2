/* The routes that create, list and remove sandboxes, and that pause, save and fork them. */
#include "service/sandboxes.h"

#include "api/pagination.h"
#include "api/v1/v1.h"
#include "base/units.h"
#include "service/lifecycle.h"

static int respond_when_started(Request *request, Creation *creation, Error *err) {
    TRY(creation_take_lease(creation, &request->client->lease, err));
    if (query_flag(request, "follow"))
        TRY(respond_line(request, creation_describe(creation)));
    TRY(creation_wait(creation, err));
    json_t *description = creation_describe(creation);
    json_object_set(description, "warnings", creation_warnings(creation));
    return request->streaming ? respond_line(request, description) : respond(request, 201, description);
}

int v1_create_sandbox(Request *request, Error *err) {
    Creation *creation;
    TRY(request_create_sandbox(request, (CreateRequest){request->json}, &creation, err));
    return creation_finish(creation, respond_when_started(request, creation, err));
}

/* No cell can hold a tab or a line break. */
static void add_row(void *table, const SandboxInfo *info) {
    const char *cells[] = {info->id,    info->name[0] ? info->name : "-",
                           info->state, info->template,
                           info->vmm,   info->created.text};
    FOR_EACH(cell, cells) {
        buf_append(table, str_from(*cell));
        buf_append(table, cell + 1 < cells + COUNT(cells) ? STR("\t") : STR("\n"));
    }
}

/* For `airlock ls`: all of them at once, at a small part of the cost of their JSON. */
static int respond_table(Request *request, const SandboxQuery *query, Error *err) {
    _buf_ Buf table = {};
    buf_append(&table, STR("id\tname\tstate\ttemplate\tvmm\tcreated\n"));
    TRY(service_list_sandboxes(&request->caller, query, add_row, &table, err));
    TRY(respond_begin(request, STR("text/tab-separated-values")));
    return respond_bytes(request, buf_str(&table));
}

int v1_list_sandboxes(Request *request, Error *err) {
    json_auto_t *labels = query_values(request, "label");
    _buf_ Buf after = {};
    uint64_t limit;
    TRY(page_from_query(request, &after, &limit, err));
    if (query_flag(request, "table"))
        return respond_table(request, &(SandboxQuery){labels}, err);

    json_t *list;
    const SandboxQuery query = {labels, buf_cstr(&after), limit + 1}; /* one more shows that a page follows */
    TRY(service_describe_sandboxes(&request->caller, &query, query_flag(request, "usage"), &list, err));
    return respond_page(request, "sandboxes", list, "created", "id", err);
}

int v1_get_sandbox(Request *request, Error *err) {
    json_t *description;
    TRY(service_describe_sandbox(&request->caller, request_id(request), &description, err));
    return respond(request, 200, description);
}

int v1_extend_sandbox(Request *request, Error *err) {
    usec_t more = 0;
    json_t *description;
    TRY(json_extract(request->json, err, "{so !}", "by", &(json_t *){NULL}));
    TRY(lifetime_from_request(request->json, "by", SANDBOX_MAX_TTL, &more, err));
    TRY(service_extend_sandbox(&request->caller, request_id(request), more, &description, err));
    return respond(request, 200, description);
}

int v1_remove_sandbox(Request *request, Error *err) {
    return service_remove_sandbox(&request->caller, request_id(request), err);
}

int v1_lease_sandbox(Request *request, Error *err) {
    return service_take_lease(&request->caller, request_id(request), &request->client->lease, err);
}

int v1_pause(Request *request, Error *err) {
    json_t *description;
    TRY(json_extract(request->json, err, "{!}"));
    TRY(service_pause(&request->caller, request_id(request), &description, err));
    return respond(request, 200, description);
}

int v1_suspend(Request *request, Error *err) {
    json_t *description;
    TRY(json_extract(request->json, err, "{!}"));
    TRY(service_suspend(&request->caller, request_id(request), (SuspendOptions){}, &description, err));
    return respond(request, 200, description);
}

int v1_resume(Request *request, Error *err) {
    int boot = false;
    json_t *description;
    TRY(json_extract(request->json, err, "{s?b !}", "boot", &boot));
    TRY(service_resume(&request->caller, request_id(request),
                       (ResumeOptions){.boot = boot, .may_rewind = true}, &description, err));
    return respond(request, 200, description);
}

int v1_take_checkpoint(Request *request, Error *err) {
    json_t *checkpoint;
    TRY(json_extract(request->json, err, "{!}"));
    TRY(service_take_checkpoint(&request->caller, request_id(request), &checkpoint, err));
    return respond(request, 201, checkpoint);
}

int v1_list_checkpoints(Request *request, Error *err) {
    json_t *list;
    TRY(service_list_checkpoints(&request->caller, request_id(request), &list, err));
    return respond_page(request, "checkpoints", list, "id", "id", err);
}

int v1_remove_checkpoint(Request *request, Error *err) {
    return service_remove_checkpoint(&request->caller, request_id(request), request->parameters.items[1],
                                     err);
}

int v1_roll_back(Request *request, Error *err) {
    const char *checkpoint = NULL;
    int boot = false;
    json_t *description;
    TRY(json_extract(request->json, err, "{s?s, s?b !}", "checkpoint", &checkpoint, "boot", &boot));
    TRY(service_roll_back(&request->caller, request_id(request), checkpoint, boot, &description, err));
    return respond(request, 200, description);
}

int v1_fork(Request *request, Error *err) {
    const char *checkpoint = NULL;
    json_int_t count = 1;
    json_t *children;
    TRY(json_extract(request->json, err, "{s?I, s?s !}", "count", &count, "checkpoint", &checkpoint));
    TRY(service_fork(&request->caller, request_id(request), checkpoint, count, &children, err));
    return respond(request, 201, json_pack("{so}", "sandboxes", children));
}
