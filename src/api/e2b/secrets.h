/* E2B's secrets are the vault's, under their names in capitals and with "_" for "-". What only this API knows
 * of one is under "e2b" in its description: its "name", "metadata", "version", when it was "created", and the
 * "key" that stored it. It may have no destinations yet, and then goes nowhere. */
#pragma once

#include "api/request.h"

#define DESTINATIONS_KEY "airlock_to"

int e2b_create_secret(Request *request, Error *err);
int e2b_update_secret(Request *request, Error *err);
int e2b_get_secret(Request *request, Error *err);
int e2b_list_secrets(Request *request, Error *err);
int e2b_remove_secret(Request *request, Error *err);

/* As the vault describes it, by its name or its id, if the caller may use it. */
int e2b_find_secret(const Caller *caller, Str theirs, json_t **ret, Error *err);
