/* A tenant's secrets. Their values go to the vault and never come back: each call gives at most the vault's
 * description of a secret. See service.h for the rules that all calls follow. */
#pragma once

#include "service/caller.h"

/* `secret` is as the body of PUT /v1/secrets/NAME. `annotations` are an object that comes back in the
 * description, for an API's own use. They and `description` may be NULL. */
int service_set_secret(const Caller *caller, const char *name, json_t *secret, json_t *annotations,
                       json_t **description, Error *err);

/* An agent sees only those that its key's policy names. */
int service_get_secret(const Caller *caller, const char *name, json_t **description, Error *err);
int service_list_secrets(const Caller *caller, json_t **descriptions, Error *err);

int service_remove_secret(const Caller *caller, const char *name, Error *err);

/* Gives its first destinations to a secret that the caller's key stored with none. */
int service_bind_secret(const Caller *caller, const char *name, json_t *destinations, Error *err);

/* Deletes the temporary secrets that `policy` names, unless a sandbox uses them. Yields, even if cancelled.
 */
void service_release_temporary_secrets(const Caller *caller, const json_t *policy);

/* Stores the cookies that a sandbox's gateway holds as the secret `name`. `ttl` may be NULL. */
int service_save_profile(const Caller *caller, const char *id, const char *name, json_t *ttl,
                         json_t **description, Error *err);

int service_rotate_master_key(const Caller *caller, Error *err);
