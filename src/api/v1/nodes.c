/* The routes about a fleet: its nodes, joining it, and moving a sandbox within it. */
#include "api/pagination.h"
#include "api/v1/v1.h"
#include "base/units.h"
#include "service/fleet.h"

int v1_describe_fleet(Request *request, Error *err) {
    json_t *fleet;
    TRY(service_describe_fleet(request->service, request->parameters.items[0], &fleet, err));
    return respond(request, 200, fleet);
}

int v1_list_nodes(Request *request, Error *err) {
    json_t *nodes;
    TRY(service_list_nodes(&request->caller, &nodes, err));
    return respond_page(request, "nodes", nodes, "name", "name", err);
}

int v1_make_join_token(Request *request, Error *err) {
    usec_t ttl = JOIN_TOKEN_TTL;
    json_t *token;
    TRY(json_extract(request->json, err, "{s?o !}", "ttl", &(json_t *){NULL}));
    if (json_object_get(request->json, "ttl"))
        TRY(lifetime_from_request(request->json, "ttl", JOIN_TOKEN_MAX_TTL, &ttl, err));
    TRY(service_issue_join_token(&request->caller, ttl, &token, err));
    return respond(request, 201, token);
}

static int send_event(void *request, json_t *event) {
    return respond_line(request, event);
}

int v1_drain_node(Request *request, Error *err) {
    TRY(json_extract(request->json, err, "{!}"));
    TRY(service_drain_node(&request->caller, request->parameters.items[0], send_event, request, err));
    return respond_line(request, json_pack("{ss}", "event", "drained"));
}

int v1_undrain_node(Request *request, Error *err) {
    TRY(json_extract(request->json, err, "{!}"));
    return service_undrain_node(&request->caller, request->parameters.items[0], err);
}

int v1_remove_node(Request *request, Error *err) {
    return service_remove_node(&request->caller, request->parameters.items[0], query_flag(request, "force"), err);
}

int v1_move(Request *request, Error *err) {
    const char *node = NULL;
    json_t *description;
    TRY(json_extract(request->json, err, "{s?s !}", "node", &node));
    TRY(service_move_sandbox(&request->caller, request_id(request), node, &description, err));
    return respond(request, 200, description);
}
