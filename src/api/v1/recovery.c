/* The sandboxes that the database has lost track of. */
#include "api/v1/v1.h"
#include "node/adoption.h"

int v1_get_recovery(Request *request, Error *err) {
    return respond(request, 200, adoption_list_problems(request->node));
}

int v1_recover(Request *request, Error *err) {
    json_t *recovered;
    TRY(json_extract(request->json, err, "{!}"));
    TRY(adoption_recover(request->node, request->caller.tenant, &recovered, err));
    return respond(request, 200, json_pack("{so}", "sandboxes", recovered));
}
