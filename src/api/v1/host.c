/* The routes about the installation as a whole: health, events, disk space, recovery and shutdown. */
#include "service/host.h"

#include "api/v1/v1.h"

int v1_health(Request *request, Error *err) {
    return respond(request, 200, json_pack("{ss}", "status", "ok"));
}

int v1_get_status(Request *request, Error *err) {
    HostStatus status;
    TRY(service_get_status(&request->caller, &status, err));
    return respond(request, 200,
                   json_pack("{ss, so*, ss, ss, sb, ss, ss}", "version", AIRLOCK_VERSION, "fleet",
                             status.is_fleet ? json_true() : NULL, "vmm", status.vmm, "isolation",
                             status.isolation, "background", request->client->server->is_background, "tenant",
                             request->caller.tenant, "role", role_name(request->caller.role)));
}

int v1_follow_events(Request *request, Error *err) {
    uint64_t cursor = service_last_event(&request->caller);
    TRY(query_number(request, "after", &cursor, err));
    TRY(respond_begin(request, STR(JSON_LINES)));
    for (;;) {
        json_t *event;
        TRY(service_next_event(&request->caller, &cursor, &event, err));
        TRY(respond_line(request, event));
    }
}

int v1_measure_space(Request *request, Error *err) {
    _buf_ Buf report = {};
    TRY(service_measure_space(&request->caller, &report, err));
    buf_append(&report, STR("\n"));
    TRY(respond_begin(request, STR("application/json")));
    return respond_bytes(request, buf_str(&report));
}

int v1_get_recovery(Request *request, Error *err) {
    json_t *lost;
    TRY(service_list_lost_sandboxes(&request->caller, &lost, err));
    return respond(request, 200, lost);
}

int v1_recover(Request *request, Error *err) {
    json_t *recovered;
    TRY(json_extract(request->json, err, "{!}"));
    TRY(service_recover_sandboxes(&request->caller, &recovered, err));
    return respond(request, 200, json_pack("{so}", "sandboxes", recovered));
}

int v1_check_store(Request *request, Error *err) {
    const char *store;
    TRY(json_extract(request->json, err, "{!}"));
    TRY(service_check_store(&request->caller, &store, err));
    return respond(request, 200, json_pack("{ss}", "store", store));
}

/* The answer goes first, as stopping ends every connection. */
int v1_shut_down(Request *request, Error *err) {
    int sent = respond(request, 204, NULL);
    TRY(service_shut_down(&request->caller, err));
    return sent;
}
