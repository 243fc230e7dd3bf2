/* The routes for volumes. */
#include "service/volumes.h"

#include "api/pagination.h"
#include "api/v1/v1.h"

int v1_create_volume(Request *request, Error *err) {
    json_t *volume;
    TRY(service_create_volume(&request->caller, request->json, &volume, err));
    return respond(request, 201, volume);
}

int v1_list_volumes(Request *request, Error *err) {
    json_t *volumes;
    TRY(service_list_volumes(&request->caller, &volumes, err));
    return respond_page(request, "volumes", volumes, "name", "", err);
}

int v1_get_volume(Request *request, Error *err) {
    json_t *volume;
    TRY(service_get_volume(&request->caller, request_id(request), &volume, err));
    return respond(request, 200, volume);
}

int v1_remove_volume(Request *request, Error *err) {
    return service_remove_volume(&request->caller, request_id(request), err);
}
