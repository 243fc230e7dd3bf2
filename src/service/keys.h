/* API keys. See service.h for the rules that all calls follow. */
#pragma once

#include "service/caller.h"

/* `settings` is as the body of POST /v1/keys. The description has the new "key" itself, this once. */
int service_create_key(const Caller *caller, json_t *settings, json_t **description, Error *err);
int service_list_keys(const Caller *caller, json_t **descriptions, Error *err);

/* `removed_id` gets the key's id as soon as the key is gone, even if the call then fails. The caller must
 * close that key's connections. */
int service_remove_key(const Caller *caller, const char *name, char removed_id[KEY_ID_SIZE], Error *err);
