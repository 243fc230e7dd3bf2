#include "api/v1/v1.h"
#include "sandbox/warm.h"

static int get_status(Request *request, Error *err) {
    const VmmDriver *driver = request->fleet->driver;
    return respond(request, 200,
                   json_pack("{ss, ss, ss}", "version", AIRLOCK_VERSION, "vmm", driver->name, "isolation",
                             driver->isolation));
}

static int shut_down(Request *request, Error *err) {
    int r = respond(request, 204, NULL);
    fleet_stop(request->fleet);
    return r;
}

static int warm_template(Request *request, Error *err) {
    _template_ Template template = TEMPLATE_CLOSED;
    _snapshot_ Snapshot snapshot = SNAPSHOT_CLOSED;
    SnapshotKey key;
    VmSize size;
    TRY(size_from_request(request->json, &size, err));
    TRY(template_open(request->parameters.items[0], &template, err));
    int built = TRY(warm_snapshot(request->fleet->driver, &template, size, &key, &snapshot, err));
    return respond(request, 200, json_pack("{ss, sb}", "snapshot", key.text, "built", built));
}

#define SANDBOX "/v1/sandboxes/{id}"
#define PROCESS SANDBOX "/processes/{pid}"

const Route v1_routes[] = {
    {"GET", "/v1", get_status},
    {"POST", "/v1/shutdown", shut_down, ROUTE_OPERATOR_ONLY},
    {"POST", "/v1/templates/{name}/snapshots", warm_template},

    {"POST", "/v1/sandboxes", v1_create_sandbox},
    {"GET", "/v1/sandboxes", v1_list_sandboxes},
    {"GET", SANDBOX, v1_get_sandbox},
    {"DELETE", SANDBOX, v1_remove_sandbox},
    {"POST", SANDBOX "/lease", v1_lease_sandbox},
    {"GET", SANDBOX "/audit", v1_read_audit},

    {"POST", SANDBOX "/exec", v1_exec},
    {"GET", PROCESS "/output", v1_read_output},
    {"POST", PROCESS "/stdin", v1_write_stdin, ROUTE_STREAMS_BODY},
    {"POST", PROCESS "/signal", v1_signal},

    {"GET", "/v1/secrets", v1_list_secrets},
    {"PUT", "/v1/secrets/{name}", v1_set_secret},
    {"DELETE", "/v1/secrets/{name}", v1_remove_secret},
    {},
};
