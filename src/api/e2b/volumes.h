/* E2B's volumes, which are Airlock's. A volume's id is its name. The routes for its content take a token of
 * the volume in place of an API key, and check it themselves. All the handlers yield. */
#pragma once

#include "api/request.h"

/* Where those handlers find the request's Authorization header, which the router would take for an API key.
 */
#define VOLUME_TOKEN_FIELD "Airlock-Volume-Authorization"

int e2b_create_volume(Request *request, Error *err);
int e2b_list_volumes(Request *request, Error *err);
int e2b_get_volume(Request *request, Error *err);
int e2b_remove_volume(Request *request, Error *err);

int e2b_stat_in_volume(Request *request, Error *err);
int e2b_change_in_volume(Request *request, Error *err);
int e2b_remove_in_volume(Request *request, Error *err);
int e2b_list_in_volume(Request *request, Error *err);
int e2b_mkdir_in_volume(Request *request, Error *err);
int e2b_read_in_volume(Request *request, Error *err);
int e2b_write_in_volume(Request *request, Error *err);

/* Translates "volumeMounts", which may be NULL, into the "volumes" of a create request. E2B has no read-only
 * mounts, so a volume is one exactly if the caller's key may only read it. Does not yield. */
int e2b_parse_mounts(const Caller *caller, json_t *mounts, json_t **ret, Error *err);
