/* E2B's routes for secrets. Every function yields.
 *
 * They are Airlock's own secrets, with the name in capitals and "_" for "-". What only this API needs is in a
 * secret's annotations: its original "name", its "metadata" and "version", when it was "created", and the
 * "key" that stored it. A secret with annotations may have no destinations yet, and is then sent nowhere. */
#pragma once

#include "api/request.h"

/* The item of a secret's metadata that lists its destinations. */
#define DESTINATIONS_KEY "airlock_to"

int e2b_create_secret(Request *request, Error *err);
int e2b_update_secret(Request *request, Error *err);
int e2b_get_secret(Request *request, Error *err);
int e2b_list_secrets(Request *request, Error *err);
int e2b_remove_secret(Request *request, Error *err);

/* Gives the service's description of the secret with that E2B name or id, if the caller may use it. */
int e2b_find_secret(const Caller *caller, Str theirs, json_t **ret, Error *err);
