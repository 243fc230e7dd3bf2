#include "store/sandboxes.h"
#include "api/v1/v1.h"
#include "store/audit_log.h"

static int hand_over(Request *request, Sandbox *sandbox, json_t *warnings, Error *err) {
    if (sandbox->spec.leased)
        TRY(request_lease(request, sandbox, err));
    TRY(sandbox_await_running(sandbox, err));
    json_t *description = sandbox_describe(sandbox);
    json_object_set(description, "warnings", warnings);
    return respond(request, 201, description);
}

int v1_create_sandbox(Request *request, Error *err) {
    _spec_ SandboxSpec spec = {};
    _sandbox_ Sandbox *sandbox = NULL;
    json_auto_t *warnings = json_array();
    TRY(spec_from_request(request->json, request->caller->tenant, request->fleet->driver, &spec, err));
    TRY(v1_check_secrets(&spec, warnings, err));
    TRY(fleet_create(request->fleet, &spec, &sandbox, err));

    int r = hand_over(request, sandbox, warnings, err);
    if (r < 0)
        sandbox_doom(sandbox); /* nobody knows its id */
    return r;
}

int v1_list_sandboxes(Request *request, Error *err) {
    json_t *list = json_array();
    const Sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &request->fleet->sandboxes, link)
        if (streq(sandbox->spec.tenant, request->caller->tenant))
            json_array_append_new(list, sandbox_describe(sandbox));
    return respond(request, 200, json_pack("{so}", "sandboxes", list));
}

int v1_get_sandbox(Request *request, Error *err) {
    _sandbox_ Sandbox *sandbox = NULL;
    TRY(request_sandbox(request, &sandbox, err));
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

int v1_read_audit(Request *request, Error *err) {
    const char *wanted = request->parameters.items[0];
    json_auto_t *row = NULL;
    int r = store_find_sandbox(request->fleet->database, request->caller->tenant, wanted, &row, err);
    TRY(r == -ENOENT ? fleet_no_such_sandbox(wanted, err) : r);

    _cleanup_(audit_reader_close) AuditReader reader;
    TRY(audit_reader_open(json_text(row, "id"), &reader, err));
    TRY(respond_begin(request, STR(JSON_LINES)));
    for (json_t *record; TRY(audit_reader_next(&reader, &record, err));)
        TRY(respond_line(request, record));
    return 0;
}
